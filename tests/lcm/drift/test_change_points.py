"""A model of one small world, and sequences of batches in which something of that world changes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.data.sources import MemorySource
from lcm.drift.change_points import last_regime
from lcm.overrides import override
from lcm.settings import Recipe
from lcm.training import Trainer

SCHEMA = Schema(
    supervision="attributes",
    attributes=tuple(Attribute(name=name) for name in ("size", "mass", "heat", "x")),
    scene_attributes=(Attribute(name="light"),),
    labels=("ball", "cube"),
    max_objects=4,
)


def draw(seed, scenes=500, *, slope=1, noise=1, link=0, follows=0.5, shared=0, cubes=0.5, fewest=1, lamp=0, memory=0):
    """size → mass ← light and label; the second object may take the first one's x.

    `link` and `shared` make heat depend on size and on the other objects, and keep its distribution. With `memory`,
    every noise follows that of the scene before.
    """
    random = np.random.default_rng(seed)
    noises = lfilter([(1 - memory**2) ** 0.5], [1, -memory], random.normal(size=(4, scenes + 300, 4)), axis=1)[:, 300:]
    size, mass, heat, x = noises
    count, light = random.integers(fewest, 5, scenes), random.normal(lamp, 1, (scenes, 1))
    labels = (random.random((scenes, 4)) < cubes).astype(int)
    mass = slope * np.tanh(2 * size) + np.abs(light) + labels + 0.3 * noise * mass
    heat = link * size + shared * random.normal(size=(scenes, 1)) + (1 - link**2 - shared**2) ** 0.5 * heat
    x[:, 1] = np.where(random.random(scenes) < follows, x[:, 0] + 0.02 * x[:, 1], x[:, 1])
    present = np.arange(4) < count[:, None]
    values = np.where(present[..., None], np.stack([size, mass, heat, x], axis=2), np.nan)
    columns = random.integers(2**62, size=scenes), count, np.where(present, labels, -1), values, light
    return Scenes(*map(torch.from_numpy, columns))


@pytest.fixture(scope="module")
def old():
    return draw(0, 1000)


@pytest.fixture(scope="module")
def model(old):
    recipe = override(Recipe(), {"structure.relax_steps": 10, "structure.joint_steps": 0})
    trainer = Trainer(recipe, SCHEMA, MemorySource(old, held_out=150))
    list(trainer.run())
    assert {("size", "mass"), ("light", "mass"), ("x", "x")} <= {(e.cause, e.effect) for e in trainer.model.graph.edges}
    return trainer.model


@pytest.mark.parametrize(
    ("change", "mechanisms"),
    [
        ({"slope": 1.3}, {"mass"}),
        ({"noise": 1.4}, {"mass"}),
        ({"link": 0.4}, {"heat", "size"}),
        ({"shared": 0.7}, {"heat"}),
        ({"follows": 0}, {"relation r0"}),
    ],
)
def test_a_changed_mechanism_is_found_and_named(model, old, change, mechanisms):
    found = last_regime(model, [old, draw(1, **change)])
    assert found.batches == [1]
    assert found.changed[0] in mechanisms


@pytest.mark.parametrize("mix", [{}, {"cubes": 0.95}, {"fewest": 4}, {"lamp": 2}, {"lamp": 20}, {"scenes": 3}])
def test_another_mix_of_the_same_mechanisms_is_no_change(model, old, mix):
    assert [last_regime(model, [old, draw(seed, **mix)]).batches for seed in range(1, 9)] == [[0, 1]] * 8


def test_a_change_shows_through_another_mix(model, old):
    assert last_regime(model, [old, draw(1, slope=1.5, cubes=0.9, fewest=3, lamp=1)]) == ([1], ["mass"])


def test_a_slight_change_is_none_however_significant(model):
    assert last_regime(model, [draw(1, 8000), draw(2, 8000, noise=1.07)]).changed == []


def test_scenes_that_follow_each_other_count_for_less(model):
    runs = [[draw(2 * seed + side, 1000, memory=0.95) for side in (1, 2)] for seed in range(15)]
    assert sum(bool(last_regime(model, batches).changed) for batches in runs) <= 1
    assert last_regime(model, [runs[0][0], draw(99, 1000, slope=-1, memory=0.95)]).batches == [1]


def test_a_group_counts_once_wherever_its_scenes_lie(model, old):
    rows = torch.arange(1000) % 25
    copies = [replace(draw(seed, 25)[rows], group=rows) for seed in range(1, 9)]
    assert not any(last_regime(model, [replace(old, group=rows * 0 - 1), each]).changed for each in copies)


@pytest.mark.parametrize(
    ("slopes", "kept"),
    [
        ([1, 1, 2, 2], [3, 4]),
        ([2, 2, -1], [3]),
        ([1, 2, 1, 1], [0, 1, 3, 4]),
        ([1] * 22 + [2] * 13, list(range(23, 36))),
    ],
)
def test_the_last_regime_is_found_among_several_batches(model, old, slopes, kept):
    found = last_regime(model, [old, *(draw(seed, 100, slope=slope) for seed, slope in enumerate(slopes, 1))])
    assert (found.batches, found.changed) == (kept, [] if 0 in kept else ["mass"])


def test_a_batch_within_which_the_change_falls_is_left_out(model, old):
    mixed = Scenes.concatenate([draw(1), draw(2, slope=2)])
    assert last_regime(model, [old, mixed, draw(3, slope=2)]).batches == [2]


def test_batches_with_no_objects_or_no_values_change_nothing(model, old):
    blank = replace(old, values=old.values * torch.nan)
    assert last_regime(model, [old, old[:0], blank]) == ([0, 1, 2], [])
    assert last_regime(model, [old[:0], old[:0]]) == ([0, 1], [])
