import math

import numpy as np
import pytest
import torch
from sklearn.metrics import r2_score

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute
from lcm.perception import annotations, scores

AXES = (Attribute(name="number"), Attribute(name="category", categories=tuple("abc")))


def readings(generator, scenes, repeats=1):
    """Values that are read with noise, or as a random category 30% of the time; each repeated within its cluster."""
    true = np.stack([generator.normal(size=scenes), generator.choice(3, scenes, p=(0.5, 0.3, 0.2))], 1)
    guess = np.where(generator.random(scenes) < 0.3, generator.integers(3, size=scenes), true[:, 1])
    read = np.stack([true[:, 0] + 0.5 * generator.normal(size=scenes), guess], 1)
    return (torch.from_numpy(each).repeat_interleave(repeats, 0) for each in (read, true, np.arange(scenes)))


@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
def test_skills_are_r_squared_and_lambda_in_any_unit(unit):
    read, true, cluster = readings(np.random.default_rng(0), 300)
    right, commonest = (read[:, 1] == true[:, 1]).double().mean(), true[:, 1].long().bincount().max() / 300
    expected = [r2_score(true[:, 0], read[:, 0]), float((right - commonest) / (1 - commonest))]
    units = true.new_tensor([unit, 1])
    assert scores.skill(scores.attribute_terms(read * units, true * units, AXES), cluster)[0].tolist() == pytest.approx(
        expected, abs=1e-6
    )


def test_the_standard_error_is_the_spread_over_samples_however_often_scenes_repeat():
    generator = np.random.default_rng(1)
    samples = [readings(generator, 150, repeats=5) for _ in range(200)]
    skills = torch.stack([scores.skill(scores.attribute_terms(read, true, AXES), by) for read, true, by in samples])
    assert torch.allclose(skills[:, 1].mean(0), skills[:, 0].std(0), rtol=0.2)


def test_the_skill_from_bags_is_that_of_each_objects_label():
    generator = np.random.default_rng(2)
    true = generator.integers(4, size=(4000, 5))
    read = np.where((true >= 2) | (generator.random(true.shape) < 0.1), generator.integers(2, 4, true.shape), true)
    read, true = np.eye(4)[read], np.eye(4)[true]
    skill = scores.skill(scores.label_terms(*(torch.tensor(x.sum(1)) for x in (read, true))), torch.arange(4000))
    expected = r2_score(true.reshape(-1, 4), read.reshape(-1, 4), multioutput="raw_values")
    assert skill[0].tolist() == pytest.approx(expected, abs=0.08)
    assert scores.unread(skill).tolist() == [False, False, True, True]


def annotated(count, total=None):
    """Scenes with one object of each of three labels. The first `count` have two attributes."""
    total = total or count
    values = torch.ones(total, 3, 2, dtype=torch.float64)
    values[count:] = math.nan
    return Scenes(
        torch.arange(total), torch.full((total,), 3), torch.arange(3).repeat(total, 1), values, values[:, 0, :0]
    )


def test_an_attribute_is_absent_on_a_label_only_if_its_gaps_are_no_chance():
    scenes = annotated(20, total=60)
    scenes.values[:, 0, 0] = math.nan
    scenes.values[::2, :, 1] = math.nan
    scenes.labels[0, 2] = 3  # Seen once, with an ordinary gap. Label 4 is never seen.
    assert annotations.absent_attributes(scenes, 5).nonzero().tolist() == [[0, 0]]


def test_annotations_suffice_when_they_are_many_or_most():
    assert annotations.suffice(annotated(80), 1.0, 3)
    assert annotations.suffice(annotated(600), 0.01, 3)
    assert not annotations.suffice(annotated(200, total=700), 0.01, 3)
    assert not annotations.suffice(annotated(30, total=55), 0.55, 3)
    rare, on_one_label = annotated(600), annotated(600)
    rare.values[20:, :, 1] = on_one_label.values[:, 1:, 1] = math.nan
    assert not annotations.suffice(rare, 1.0, 3)
    assert annotations.suffice(on_one_label, 0.01, 3)
