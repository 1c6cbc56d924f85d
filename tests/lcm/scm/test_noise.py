import pytest
import torch
from scipy import integrate, stats

from lcm.scm import noise


@pytest.fixture
def heights():
    return noise.normalised(
        0.05 + torch.rand(noise.BINS + 1, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    )


def test_flat_heights_give_students_t():
    x = torch.linspace(-30, 30, 101, dtype=torch.float64)
    found = noise.log_density(x, torch.ones(1, noise.BINS + 1, dtype=torch.float64))
    torch.testing.assert_close(found, torch.from_numpy(stats.t(2).logpdf(x)))


def test_the_distribution_function_is_the_integral_of_the_density(heights):
    x = torch.linspace(-9, 9, 200_001, dtype=torch.float64).sinh()
    integral = integrate.cumulative_trapezoid(noise.log_density(x, heights[None]).exp(), x, initial=0)
    torch.testing.assert_close(noise.quantile(x, heights), torch.from_numpy(integral), atol=1e-6, rtol=0)
    assert integral[-1] == pytest.approx(1, abs=1e-6)


def test_quantiles_invert(heights):
    x = torch.linspace(-40, 40, 1001, dtype=torch.float64)
    torch.testing.assert_close(noise.inverse_quantile(noise.quantile(x, heights), heights), x)


@pytest.mark.parametrize("gap", [0, 5])
def test_a_valley_lies_between_two_modes_and_one_mode_has_none(gap):
    x = noise.inverse_quantile(torch.linspace(0, 1, noise.BINS + 1).double(), torch.ones(noise.BINS + 1).double())
    density = 0.3 * stats.norm(-0.2 * gap, 0.4).pdf(x) + 0.7 * stats.norm(0.2 * gap, 0.4).pdf(x)
    cut, depth = noise.deepest_valley(noise.normalised(torch.from_numpy(density / stats.t(2).pdf(x)) + 1e-6)).tolist()
    assert (cut == pytest.approx(0.3, abs=0.02) and depth > 1) if gap else depth < 0.01
