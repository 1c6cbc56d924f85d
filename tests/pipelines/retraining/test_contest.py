import numpy as np
import pytest
from scipy.stats import ttest_rel

from pipelines.retraining.contest import contest


def worse(current, candidate, tolerance=0.0):
    return contest("loss", current, candidate, tolerance, 0.975).worse


def test_equal_models_are_rejected_about_as_often_as_the_confidence_allows():
    generator = np.random.default_rng(0)
    rate = np.mean([worse(*generator.normal(size=(2, 200))) for _ in range(1000)])
    assert 0.01 < rate < 0.05


def test_whatever_a_paired_t_test_rejects_is_rejected():
    generator = np.random.default_rng(1)
    pairs = [generator.normal([[0], [0.3]], size=(2, 50)) for _ in range(50)]
    significant = [pair for pair in pairs if ttest_rel(pair[1], pair[0], alternative="greater").pvalue < 0.025]
    assert len(significant) > 5
    assert all(worse(*pair) for pair in significant)


def test_pairing_sees_a_small_decline_unless_it_is_tolerated():
    current = np.random.default_rng(2).normal(0, 10, 200)
    assert worse(current, current + 0.05, tolerance=0.02)
    assert not worse(current, current + 0.01, tolerance=0.02)


def test_one_disastrous_scene_does_not_hide_a_decline():
    current = np.zeros(200)
    candidate = np.append(np.ones(199), 1e6)
    assert ttest_rel(candidate, current, alternative="greater").pvalue > 0.1
    assert worse(current, candidate)


def test_large_gains_on_a_few_scenes_outweigh_small_losses_on_the_rest():
    assert not worse(np.append(np.zeros(198), [500, 500]), np.full(200, 0.1))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_candidate_that_cannot_score_a_scene_is_worse(value):
    broken = np.append(np.zeros(9), value)
    assert worse(np.zeros(10), broken)
    assert not worse(broken, np.zeros(10))
