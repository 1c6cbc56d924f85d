from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from torch.utils._python_dispatch import TorchDispatchMode

from lcm.data.sources import MemorySource
from lcm.distributed import SingleProcess
from lcm.metrics.masks import fg_ari, match_objects, overlaps
from lcm.perception.settings import PerceptionSettings
from lcm.perception.sprites.consistency import shuffle_objects
from lcm.perception.sprites.encoder import SpriteEncoder
from lcm.perception.sprites.losses import loss_terms
from lcm.settings import Recipe
from lcm.training import Trainer


def matched(encoder, data):
    """The encoding of the held-out scenes, the masks' overlaps, and the scene, slot and true index of each match."""
    encoding = encoder.encode(data.held_out)
    tables = overlaps(data.masks, encoding.masks().numpy())
    pairs = [(row, *pair) for row, table in enumerate(tables) for pair in match_objects(table).items()]
    return encoding, tables, torch.tensor(pairs).T


def loss(encoder, scenes, step):
    return sum(encoder.losses(scenes, encoder.preprocess(scenes), step, SingleProcess()).values())


def consistency(encoder, scenes, recompose):
    return encoder.assess(scenes, SingleProcess(), recompose)["recomposition"]


def correlation(first, second):
    return spearmanr(first, second).statistic


def test_objects_and_their_attributes_are_read_in_the_users_units(encoder, data):
    encoding, tables, (rows, slots, entries) = matched(encoder, data)
    read, true = encoding.objects.values[rows, slots], data.held_out.values[rows, entries]
    assert np.nanmean([fg_ari(table) for table in tables]) > 0.8
    assert (encoding.objects.count == data.held_out.count).float().mean() > 0.7
    assert (encoding.objects.labels[rows, slots] == data.held_out.labels[rows, entries]).float().mean() > 0.85
    assert (read[:, 0] == true[:, 0]).float().mean() > 0.9
    errors = (read - true).abs().median(0).values
    assert (errors[1:] < torch.tensor([7, 0.006, 7])).all()
    assert (encoding.objects.scene_values - data.held_out.scene_values).abs().max() < 0.05
    assert encoding.objects.values[~encoding.objects.present].isnan().all()


def test_an_edit_moves_its_object_and_no_other(encoder, data):
    encoding = encoder.encode(data.held_out[:8])
    values = encoding.objects.values.clone()
    slots = torch.arange(values.shape[1]).expand(8, -1)
    same = encoder.draw(encoding.objects, encoding, slots)
    assert torch.allclose(same.image(), encoding.image(), atol=1e-3)

    values[:, 0, 3] += 70  # a tenth of the image, to the right
    edited = encoder.draw(replace(encoding.objects, values=values), encoding, slots)
    moved = (edited.slots.centre - encoding.slots.centre) * encoding.objects.present[..., None]
    assert torch.allclose(moved[:, 0], torch.tensor([6.4, 0.0]), atol=0.4)
    assert moved[:, 1:].abs().max() < 1e-3


def test_a_scene_drawn_from_attributes_alone_has_its_objects_in_place(encoder, data):
    scenes = replace(data.held_out, images=None)
    masks = encoder.draw(scenes).masks().numpy()
    assert (masks == data.masks)[data.masks > 0].mean() > 0.7


def test_consistency_trains_the_encoder_to_read_recomposed_scenes(encoder, data):
    def raised(objects):
        """Up and to the right, where training put few objects."""
        return replace(objects, values=objects.values + torch.tensor([0, 140, 0, 100]))

    with torch.no_grad():
        encoder.autoencoder.glimpse.head.bias[:2] += 0.6
        before = consistency(encoder, data.held_out, raised)
    optimiser = torch.optim.Adam(encoder.parameters(), 3e-4)
    for batch in islice(MemorySource(data.train).batches(16, 1, 0), 30):
        optimiser.zero_grad()
        consistency(encoder, batch, raised).backward()
        optimiser.step()
    with torch.no_grad():
        assert consistency(encoder, data.held_out, raised) < 0.7 * before
    assert all(weight.grad is None for weight in encoder.autoencoder.decoder.parameters())


def test_shuffling_permutes_the_same_objects_whatever_the_order_of_the_batch(encoder, data):
    scenes = data.held_out[:12]
    parts, backwards = encoder.autoencoder.encode(scenes.images), torch.arange(11, -1, -1)
    first = shuffle_objects(parts, scenes.identity, [3, 5], SingleProcess()).slots
    second = shuffle_objects(parts[backwards], scenes.identity[backwards], [3, 5], SingleProcess()).slots
    assert torch.equal(first.latents, second.latents[backwards])
    old, new = parts.slots.centre[first.present][:, 0], first.centre[first.present][:, 0]
    assert torch.equal(old.sort().values, new.sort().values)
    assert (old != new).float().mean() > 0.8


@pytest.mark.parametrize("step", [0, 500])
def test_shares_of_a_batch_add_up_to_its_gradient(encoder, data, step):
    encoder.double()
    scenes = data.train[:9]
    scenes = replace(scenes, count=torch.where(torch.arange(9) < 2, -1, scenes.count))

    def gradient(share):
        total = loss(encoder, share, step) * len(share)
        return torch.cat([part.flatten() for part in torch.autograd.grad(total, list(encoder.parameters()))])

    shares = [scenes[scenes.count == 2], scenes[scenes.count != 2], scenes[:0]]
    assert len(shares[0])
    assert torch.allclose(sum(map(gradient, shares)), gradient(scenes), rtol=0, atol=1e-10)


def test_a_training_step_finds_the_objects_that_inference_finds(encoder, data):
    autoencoder, batch = encoder.autoencoder, encoder.preprocess(data.held_out)
    _, slots, presence = loss_terms(autoencoder, data.held_out, batch, 0, 500, SingleProcess())
    selected, parts = autoencoder.select(slots, presence > 0.5, batch), autoencoder.encode(data.held_out.images)
    same = selected.slots.present.sum(1) == parts.slots.present.sum(1)
    assert same.float().mean() > 0.7
    assert (selected.boxes - parts.boxes[:, :4])[parts.trusted[:, :4] & same[:, None]].abs().quantile(0.9) < 0.002


def test_bfloat16_changes_gradients_a_little_and_readings_not_at_all(encoder, data, monkeypatch):
    """Torch emulates it on a CPU that lacks it."""
    gradients, values = [], []
    with torch.no_grad():
        encoder.autoencoder.glimpse.head.bias[:2] += 0.3  # At a minimum the gradient would be all noise.
    for native in (False, True):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda native=native: native)
        parts = torch.autograd.grad(loss(encoder, data.train[:16], 500), list(encoder.parameters()))
        gradients.append(torch.cat([part.flatten() for part in parts]))
        values.append(encoder.encode(data.held_out[:8]).objects.values.nan_to_num())
    assert torch.equal(*values)
    assert not torch.equal(*gradients)
    assert torch.cosine_similarity(*gradients, 0) > 0.9


def test_images_alone_give_objects_and_their_places(data):
    schema = data.schema.model_copy(update={"supervision": "none"})
    recipe = Recipe(
        perception={"steps": 400, "batch_size": 16}, structure={"paradigm": "CRL", "relax_steps": 2, "joint_steps": 2}
    )
    trainer = Trainer(recipe, schema, MemorySource(data.train))
    for _ in trainer.run():
        pass
    encoding, tables, (rows, slots, entries) = matched(trainer.model.encoder, data)
    read, true = encoding.objects.values[rows, slots], data.held_out.values[rows, entries]
    assert trainer.model.graph.withheld is None
    assert (encoding.objects.labels == -1).all()
    assert np.nanmean([fg_ari(table) for table in tables]) > 0.7
    assert correlation(read[:, 0], true[:, 3]) > 0.95
    assert correlation(read[:, 1], true[:, 1]) < -0.95


def test_a_step_of_perception_never_waits_for_the_device(untrained, data):
    """Tensors on the meta device have no values, so encoding one back fails. Copies to the device are watched for."""

    class NoCopies(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            result = operation(*arguments, **keywords or {})
            assert not (operation is torch.ops.aten._to_copy.default and arguments[0].is_cpu and result.is_meta)
            return result

    assert untrained.autoencoder.preprocessor.frame  # These two are read once, and kept.
    assert untrained.autoencoder.preprocessor.background.rank
    encoder, scenes = untrained.to("meta"), data.train[:5].to("meta")
    with NoCopies():
        loss(encoder, scenes, 500).backward()
    assert all(weight.grad is not None for weight in encoder.parameters())


def test_slots_that_have_not_bound_are_reported(encoder, untrained, data):
    assert encoder.failure(MemorySource(data.held_out), SingleProcess()) is None
    assert "no object" in untrained.failure(MemorySource(data.held_out), SingleProcess())
    speckled = torch.randint(256, data.held_out.images.shape, generator=torch.Generator().manual_seed(0)).byte()
    assert encoder.failure(MemorySource(replace(data.held_out, images=speckled)), SingleProcess())


def test_too_few_annotations_are_reported(encoder, data):
    encoder.prepare(MemorySource(data.train[115:300]), SingleProcess())
    failure = encoder.failure(MemorySource(data.held_out), SingleProcess())
    assert f"only {data.train.count[115:120].sum()} training objects" in failure


def test_an_untrained_model_calibrates_and_reads_nothing(untrained, data):
    untrained.calibrate(SingleProcess())
    encoding = untrained.encode(data.held_out[:3])
    assert not encoding.masks().any()
    assert consistency(untrained, data.held_out[:0], lambda objects: objects) == 0


def test_the_state_is_all_that_a_model_needs(encoder, data):
    loaded = SpriteEncoder(data.schema, encoder.autoencoder.settings, seed=1)
    loaded.load_state_dict(encoder.state_dict())
    first, second = (model.encode(data.held_out[:5]).objects for model in (encoder, loaded))
    torch.testing.assert_close(first.values, second.values, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_a_warm_start_follows_labels_by_name_into_a_model_without_annotations(encoder, data):
    labels = ("torus", "sphere", "cube", "pyramid")
    schema = data.schema.model_copy(update={"supervision": "labels", "labels": labels})
    new = SpriteEncoder(schema, PerceptionSettings(), seed=1)
    new.warm_start(encoder)
    with torch.no_grad():
        new.autoencoder.glimpse.classifier.bias[1] = -20
    new.prepare(MemorySource(data.train[:200]), SingleProcess())
    new.calibrate(SingleProcess())
    encoding, _, (rows, slots, entries) = matched(new, data)
    renamed = torch.tensor([labels.index(name) for name in data.schema.labels])[data.held_out.labels[rows, entries]]
    assert (encoding.objects.labels[rows, slots] == renamed).float().mean() > 0.85

    names = [attribute.name for attribute in new.found.attributes]
    read, true = (
        dict(zip(names, encoding.objects.values[rows, slots].T, strict=True)),
        data.held_out.values[rows, entries],
    )
    assert correlation(read["x"], true[:, 3]) > 0.98
    assert correlation(read["y"], true[:, 1]) < -0.98
    assert correlation(read["size"], true[:, 2]) > 0.7
    assert correlation(read["hue"], true[:, 0]) > 0.7
    assert len(read["saturation"].unique()) == 1
    assert abs(correlation(encoding.objects.scene_values[:, 0], data.held_out.scene_values[:, 0])) > 0.95
