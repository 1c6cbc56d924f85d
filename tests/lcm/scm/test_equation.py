"""Warped and censored equations, against distributions that scipy knows."""

import pytest
import torch
from scipy import stats

from lcm.scm import noise
from lcm.scm.equation import Equation
from lcm.scm.spline import SplineMechanism
from lcm.scm.table import Column
from lcm.scm.warp import Warp

LOCATION, SCALE = 1.1, 0.4
WARP = Warp(edge=-0.5, offset=1.5, gain=1.0)  # log((z + 2) / 1.5)


def equation(**fields):
    """With the noise of Student's t, in whichever fold."""
    mechanism = SplineMechanism((Column(False, 0),), torch.zeros(1, 1, 1))
    spread = torch.tensor([SCALE, 1, 1], dtype=torch.float64).log()
    return Equation(0, mechanism, spread, torch.zeros(2, noise.BINS + 1, dtype=torch.float64), **fields)


def located(values):
    return torch.full_like(values, LOCATION)[None]


def cumulative(values):
    return torch.from_numpy(stats.t(2, LOCATION, SCALE).cdf(((values + 2) / 1.5).log()))


def test_a_warped_value_has_the_density_of_a_log_t():
    values = torch.linspace(0, 60, 31, dtype=torch.float64)
    found = equation(warp=WARP).log_prob_given(located(values), values, None).exp()
    torch.testing.assert_close(found, (cumulative(values + 1e-5) - cumulative(values - 1e-5)) / 2e-5)


def test_counts_have_the_mass_of_their_intervals_and_zero_has_all_below():
    counts, fold = torch.arange(40, dtype=torch.float64), torch.ones(40, dtype=torch.int64)
    found = equation(warp=WARP, step=1.0, limits=(0.0, 2e6)).log_prob_given(located(counts), counts, fold).exp()
    torch.testing.assert_close(found.cumsum(0), cumulative(counts + 0.5))


def test_a_rounded_value_has_the_mean_density_of_its_interval():
    values, t = torch.tensor([-3.0, 0.2, 40.0], dtype=torch.float64), stats.t(2, LOCATION, SCALE)
    found = equation(step=0.7).log_prob_given(located(values), values, None).exp()
    torch.testing.assert_close(found, torch.from_numpy(t.cdf(values + 0.35) - t.cdf(values - 0.35)) / 0.7)


@pytest.mark.parametrize("warp", [WARP, Warp(edge=3.0, offset=-0.5, gain=-2.0)])
def test_quantiles_invert_on_both_sides_of_the_edge(warp):
    values, its = torch.linspace(-6, 9, 31, dtype=torch.float64), equation(warp=warp)
    quantiles = its.quantile(located(values), values)
    assert (quantiles.diff() > 0).all()
    torch.testing.assert_close(its.value(located(values), quantiles), values)
