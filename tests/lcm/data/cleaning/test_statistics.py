import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from lcm.data.cleaning.repeats import near_repeats
from lcm.data.cleaning.serial import autocorrelation_times, autocorrelations, innovations


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_the_autocorrelation_time_of_an_autoregression_is_its_closed_form(correlation):
    series = lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(50_000, 3)), axis=0)
    times = autocorrelation_times(autocorrelations(series - series.mean(0)))
    assert times == pytest.approx((1 + correlation) / (1 - correlation), rel=0.15)


def test_innovations_are_the_residuals_of_least_squares():
    generator = np.random.default_rng(0)
    series = generator.normal(size=(200, 6)) @ generator.normal(size=(6, 6))
    others = series[:, [0, 1, 4, 5]]
    expected = series[:, 2] - others @ np.linalg.lstsq(others, series[:, 2])[0]
    assert innovations(series, 2)[:, 1] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("dimensions", [2, 7])
def test_planted_clusters_are_found_and_a_smooth_density_has_none(dimensions):
    generator = torch.Generator().manual_seed(0)
    points = torch.randn(1000, dimensions, generator=generator, dtype=torch.float64)
    points[:, 1] = points[:, 0].sin() + 0.01 * points[:, 1]
    assert near_repeats(points, 1e-9).tolist() == list(range(1000))
    points[:200] = points[:200:10].repeat_interleave(10, 0) + 1e-4 * points[800:]
    first = near_repeats(points, 1e-12)
    assert torch.equal(first[:200], torch.arange(200) // 10 * 10)
    assert (first[200:] != torch.arange(200, 1000)).double().mean() < 0.1
