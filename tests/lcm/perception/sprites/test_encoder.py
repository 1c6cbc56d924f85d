from dataclasses import replace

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
from lcm.perception.sprites.encoder import Vision


def matched(vision, data):
    """The reading of the held-out scenes, the masks' overlaps, and the scene, slot and true index of each match."""
    reading = vision.perceive(data.held_out.images)
    tables = overlaps(data.masks, vision.render(reading).masks.numpy())
    pairs = [(row, *pair) for row, table in enumerate(tables) for pair in match_objects(table).items()]
    return reading, tables, torch.tensor(pairs).T


def consistency(vision, scenes, step, recompose):
    return vision.consistency(vision.autoencoder.see(scenes.images), scenes.identity, step, SingleProcess(), recompose)


def correlation(first, second):
    return spearmanr(first, second).statistic


def test_objects_and_their_attributes_are_read_in_the_users_units(vision, data):
    reading, tables, (rows, slots, entries) = matched(vision, data)
    read, true = reading.objects.values[rows, slots], data.held_out.values[rows, entries]
    assert np.nanmean([fg_ari(table) for table in tables]) > 0.8
    assert (reading.objects.count == data.held_out.count).float().mean() > 0.7
    assert (reading.objects.labels[rows, slots] == data.held_out.labels[rows, entries]).float().mean() > 0.85
    assert (read[:, 0] == true[:, 0]).float().mean() > 0.9
    errors = (read - true).abs().median(0).values
    assert (errors[1:] < torch.tensor([7, 0.006, 7])).all()
    assert (errors[1:] < vision.error[1:]).all()
    assert (vision.error[1:] < 10 * errors[1:]).all()
    assert (reading.objects.scene_values - data.held_out.scene_values).abs().max() < 0.05
    assert reading.objects.values[~reading.objects.present].isnan().all()


def test_an_edit_moves_its_object_and_no_other(vision, data):
    reading = vision.perceive(data.held_out.images[:8])
    slots, values = torch.arange(4).expand(8, -1), reading.objects.values.clone()
    same = vision.rewrite(reading, reading.objects, slots)
    assert torch.allclose(vision.render(same).image, vision.render(reading).image, atol=1e-3)

    values[:, 0, 3] += 70  # a tenth of the image, to the right
    edited = vision.rewrite(reading, replace(reading.objects, values=values), slots)
    moved = (edited.percepts.centre - reading.percepts.centre) * reading.objects.present[..., None]
    assert torch.allclose(moved[:, 0], torch.tensor([6.4, 0.0]), atol=0.4)
    assert moved[:, 1:].abs().max() < 1e-3


def test_a_scene_drawn_from_attributes_alone_has_its_objects_in_place(vision, data):
    scenes = replace(data.held_out, images=None)
    masks = vision.render(vision.rewrite(None, scenes, torch.full_like(scenes.labels, -1))).masks.numpy()
    assert (masks == data.masks)[data.masks > 0].mean() > 0.7


def test_consistency_teaches_the_encoder_to_read_recomposed_scenes(vision, data):
    def raised(objects):
        """Up and to the right, where training put few objects."""
        return replace(objects, values=objects.values + torch.tensor([0, 140, 0, 100]))

    with torch.no_grad():
        vision.autoencoder.reader.head.bias[:2] += 0.6
        before = consistency(vision, data.held_out, 0, raised)
    optimiser = torch.optim.Adam(vision.parameters(), 3e-4)
    for step, batch in zip(range(30), MemorySource(data.train).batches(16, 1, 0), strict=False):
        optimiser.zero_grad()
        consistency(vision, batch, step, raised).backward()
        optimiser.step()
    with torch.no_grad():
        assert consistency(vision, data.held_out, 0, raised) < 0.7 * before
    assert all(weight.grad is None for weight in vision.autoencoder.decoder.parameters())


def test_shuffling_deals_the_same_objects_whatever_the_order_of_the_batch(vision, data):
    scenes = data.held_out[:12]
    seen, backwards = vision.autoencoder.see(scenes.images), torch.arange(11, -1, -1)
    first = shuffle_objects(seen, scenes.identity, 3, 5, SingleProcess()).percepts
    second = shuffle_objects(seen[backwards], scenes.identity[backwards], 3, 5, SingleProcess()).percepts
    assert torch.equal(first.numbers, second.numbers[backwards])
    old, new = seen.percepts.centre[first.present][:, 0], first.centre[first.present][:, 0]
    assert torch.equal(old.sort().values, new.sort().values)
    assert (old != new).float().mean() > 0.8


@pytest.mark.parametrize("step", [0, 500])
def test_shares_of_a_batch_add_up_to_its_gradient(vision, data, step):
    vision.double()
    scenes = data.train[:9]
    scenes = replace(scenes, count=torch.where(torch.arange(9) < 2, -1, scenes.count))

    def gradient(share):
        total = sum(vision.teach(share, step, SingleProcess()).terms.values()) * len(share)
        return torch.cat([part.flatten() for part in torch.autograd.grad(total, list(vision.parameters()))])

    shares = [scenes[scenes.count == 2], scenes[scenes.count != 2], scenes[:0]]
    assert len(shares[0])
    assert torch.allclose(sum(map(gradient, shares)), gradient(scenes), rtol=0, atol=1e-10)


def test_a_lesson_finds_the_objects_that_inference_finds(vision, data):
    taught, seen = (
        vision.review(vision.teach(data.held_out, 500, SingleProcess())),
        vision.autoencoder.see(data.held_out.images),
    )
    same = (taught.percepts.present == seen.percepts.present).all(1)
    assert same.float().mean() > 0.7
    assert (taught.boxes - seen.boxes)[seen.trusted & same[:, None]].abs().quantile(0.9) < 0.002


def test_a_step_of_perception_never_waits_for_the_device(untrained, data):
    """Tensors on the meta device have no values, so reading one back fails. Copies to the device are watched for."""

    class NoCopies(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            result = operation(*arguments, **keywords or {})
            assert not (operation is torch.ops.aten._to_copy.default and arguments[0].is_cpu and result.is_meta)
            return result

    assert untrained.autoencoder.preprocessor.frame  # These two are read once, and kept.
    assert untrained.autoencoder.preprocessor.background.rank
    vision, scenes = untrained.to("meta"), data.train[:5].to("meta")
    with NoCopies():
        sum(vision.teach(scenes, 500, SingleProcess()).terms.values()).backward()
    assert all(weight.grad is not None for weight in vision.parameters())


def test_slots_that_have_not_bound_are_reported(vision, untrained, data):
    assert vision.unbound(data.held_out, SingleProcess()) is None
    assert "no object" in untrained.unbound(data.held_out, SingleProcess())
    speckled = torch.randint(256, data.held_out.images.shape, generator=torch.Generator().manual_seed(0)).byte()
    assert vision.unbound(replace(data.held_out, images=speckled), SingleProcess())


def test_too_few_annotations_are_reported(vision, data):
    vision.prepare(MemorySource(data.train[115:300]), SingleProcess())
    assert f"only {data.train.count[115:120].sum()} training objects" in vision.unbound(data.held_out, SingleProcess())


def test_an_untrained_model_calibrates_and_reads_nothing(untrained, data):
    untrained.calibrate(SingleProcess())
    reading = untrained.perceive(data.held_out.images[:3])
    assert not untrained.render(reading).masks.any()
    assert consistency(untrained, data.held_out[:0], 0, lambda objects: objects) == 0


def test_the_state_is_all_that_a_model_needs(vision, data):
    loaded = Vision(data.schema, vision.autoencoder.settings, seed=1)
    loaded.load_state_dict(vision.state_dict())
    first, second = (model.perceive(data.held_out.images[:5]).objects for model in (vision, loaded))
    torch.testing.assert_close(first.values, second.values, equal_nan=True)


def test_a_warm_start_follows_labels_by_name_into_a_model_without_annotations(vision, data):
    labels = ("torus", "sphere", "cube", "pyramid")
    schema = data.schema.model_copy(update={"supervision": "labels", "labels": labels})
    new = Vision(schema, PerceptionSettings(), seed=1)
    new.warm_start(vision)
    with torch.no_grad():
        new.autoencoder.reader.labeller.bias[1] = -20
    new.prepare(MemorySource(data.train[:200]), SingleProcess())
    new.calibrate(SingleProcess())
    reading, _, (rows, slots, entries) = matched(new, data)
    renamed = torch.tensor([labels.index(name) for name in data.schema.labels])[data.held_out.labels[rows, entries]]
    assert (reading.objects.labels[rows, slots] == renamed).float().mean() > 0.85

    names = [attribute.name for attribute in new.found.attributes]
    read, true = (
        dict(zip(names, reading.objects.values[rows, slots].T, strict=True)),
        data.held_out.values[rows, entries],
    )
    assert correlation(read["x"], true[:, 3]) > 0.98
    assert correlation(read["y"], true[:, 1]) < -0.98
    assert correlation(read["size"], true[:, 2]) > 0.7
    assert correlation(read["hue"], true[:, 0]) > 0.7
    assert len(read["saturation"].unique()) == 1
    assert abs(correlation(reading.objects.scene_values[:, 0], data.held_out.scene_values[:, 0])) > 0.95
