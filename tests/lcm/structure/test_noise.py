import pytest
import torch
from scipy import integrate, stats

from lcm.structure import noise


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
