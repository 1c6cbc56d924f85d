from dataclasses import replace

import pytest
import torch

import lcm
from lcm.data.schema import Attribute
from lcm.data.sources import MemorySource
from lcm.data.subsample import draw_sample
from lcm.distributed import SingleProcess
from lcm.errors import InputError
from lcm.model import Model
from lcm.settings import Recipe
from lcm.training import Diverged, Trainer

RECIPE = Recipe(structure={"relax_steps": 12, "joint_steps": 8}, lagrangian={"interval": 3})


def finish(trainer):
    for _ in trainer.run():
        pass
    return trainer.model


def test_resuming_in_any_stage_gives_the_same_model(stacked):
    source = MemorySource(stacked.scenes[:400])
    trainer, snapshots = Trainer(RECIPE, stacked.schema, source), {}
    for progress in trainer.run():
        if progress.stage_step <= 5:
            snapshots[progress.stage] = trainer.snapshot()
    assert list(snapshots) == ["relax", "search", "joint"]
    for snapshot in snapshots.values():
        assert finish(Trainer(RECIPE, stacked.schema, source, snapshot=snapshot)).to_bytes() == trainer.model.to_bytes()


def test_a_warm_start_copes_with_a_new_attribute_and_label(stacked, stacked_model):
    old = stacked.schema
    schema = old.model_copy(
        update={"attributes": (Attribute(name="age"), *old.attributes), "labels": ("axe", *old.labels)}
    )
    scenes = stacked.scenes.conformed(old, schema)
    scenes.values[..., 0] = torch.rand(scenes.labels.shape, generator=torch.Generator().manual_seed(0))
    trainer = Trainer(RECIPE, schema, MemorySource(scenes), start=Model.from_bytes(stacked_model.to_bytes()))
    relations = [progress.terms["relations"] for progress in trainer.run() if progress.stage == "search"]
    assert relations[:2] == [0, 1]  # inherited before any is sought
    assert [(e.cause, e.effect) for e in trainer.model.graph.edges] == [
        (e.cause, e.effect) for e in stacked_model.graph.edges
    ]


def test_the_sample_is_bounded_and_ignores_the_order_of_the_data(stacked):
    samples = [
        draw_sample(MemorySource(scenes), "train", SingleProcess(), 300)
        for scenes in (stacked.scenes, stacked.scenes[torch.arange(1199, -1, -1)])
    ]
    assert torch.equal(samples[0].identity, samples[1].identity)
    assert 300 <= samples[0].count.sum() < 303


def test_scenes_without_objects_are_harmless(train, stacked, stacked_model):
    scenes = replace(stacked.scenes, count=stacked.scenes.count * (torch.arange(1200) % 7 > 0))
    model = train(scenes, stacked.schema)
    assert len(model.graph.edges) == len(stacked_model.graph.edges)
    assert model.infer(scenes[:1]).nll.tolist() == [0]
    assert model.infer(scenes[:0]).nll.tolist() == []


def test_too_little_data_is_refused(train, stacked):
    with pytest.raises(InputError, match="too small"):
        train(stacked.scenes[:20], stacked.schema)


def test_a_loss_that_is_not_finite_stops_the_run(stacked):
    with pytest.raises(Diverged):
        finish(Trainer(Recipe(objective={"delta": 1e300}), stacked.schema, MemorySource(stacked.scenes)))


def test_a_stored_model_loads_whole_and_a_damaged_one_is_refused(stacked, stacked_model, tmp_path):
    with pytest.raises(InputError, match="no finished run"):
        lcm.load(tmp_path)
    data = stacked_model.to_bytes()
    (tmp_path / "model.safetensors").write_bytes(data)
    loaded = lcm.load(tmp_path)
    assert loaded.graph == stacked_model.graph
    assert torch.equal(loaded.infer(stacked.scenes).nll, stacked_model.infer(stacked.scenes).nll)
    newer = stacked_model.stored().model_copy(update={"format": 3}).to_bytes()
    for bad, message in ((data[:-9], "damaged"), (newer, "newer")):
        (tmp_path / "model.safetensors").write_bytes(bad)
        with pytest.raises(InputError, match=message):
            lcm.load(tmp_path)
