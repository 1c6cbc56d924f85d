"""Noise of any shape: Student's t with 2 degrees of freedom, reshaped by a histogram over its quantiles.

    p(x) = t(x) · r(T(x)),    t(x) = (2 + x²)^(−3/2),    T(x) = (1 + x / √(2 + x²)) / 2

r is piecewise linear on [0, 1] with integral 1, and is given by its heights at BINS + 1 even nodes. The tails stay
heavy whatever r is, so an outlier cannot decide a comparison.
"""

import torch
from torch import Tensor

from lcm.scm.constants import BINS, HEAVY_TAILS, VALLEY_RANGE


def locate(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The bin of T(x), the position within it, and t(x)."""
    root = (2 + x * x).rsqrt()
    position = (x * root + 1) * (BINS / 2)
    index = position.detach().long().clamp(0, BINS - 1)
    return index, position - index, root * root * root


def normalised(heights: Tensor) -> Tensor:
    """[..., BINS + 1], scaled to integral 1."""
    return heights / torch.trapezoid(heights, dx=1 / BINS)[..., None]


def log_density(x: Tensor, heights: Tensor, row: Tensor | None = None) -> Tensor:
    """log p(x) under `heights` [rows, BINS + 1]; `row` says which of them holds for each x."""
    index, within, base = locate(x)
    if row is not None:
        index = index + row * (BINS + 1)
    flat = heights.flatten()
    return (torch.addcmul(flat.index_select(0, index), flat.diff().index_select(0, index), within) * base + 1e-36).log()


def quantile(x: Tensor, heights: Tensor, row: Tensor | None = None) -> Tensor:
    """The distribution function under `heights` [BINS + 1], or [rows, BINS + 1] as in `log_density`."""
    index, within, _ = locate(x)
    if row is not None:
        index = index + row * (BINS + 1)
    below, low, rise = (each.take(index) for each in (_below(heights), heights, heights.flatten().diff()))
    return below + within * (low + rise * within / 2) / BINS


def inverse_quantile(u: Tensor, heights: Tensor) -> Tensor:
    below = _below(heights)
    index = (torch.searchsorted(below, u.contiguous()) - 1).clamp(0, BINS - 1)
    rest, low = (u - below[index]) * BINS, heights[index]
    within = 2 * rest / (low + (low * low + 2 * heights.diff()[index] * rest).clamp_min(0).sqrt())
    edge = 1 - torch.finfo(u.dtype).eps
    centred = ((index + within) * (2 / BINS) - 1).clamp(-edge, edge)
    return centred * (2 / (1 - centred * centred)).sqrt()


def deepest_valley(heights: Tensor) -> Tensor:
    """[2]: the quantile at which the density lies furthest below a peak on each side, and by how many nats."""
    quantiles = torch.linspace(*VALLEY_RANGE, 91).to(heights)
    density = log_density(inverse_quantile(quantiles, heights), heights[None])
    depth, place = (density.cummax(0).values.minimum(density.flip(0).cummax(0).values.flip(0)) - density).max(0)
    return torch.stack([quantiles[place], depth])


def gaussian_heights() -> Tensor:
    """[BINS + 1] float64: a standard normal with a trace of heavy tails."""
    nodes = torch.linspace(0, 1, BINS + 1, dtype=torch.float64)
    x = inverse_quantile(nodes, torch.ones_like(nodes))
    return normalised((-x * x / 2).exp() * (2 + x * x) ** 1.5 + HEAVY_TAILS)


def _below(heights: Tensor) -> Tensor:
    return torch.nn.functional.pad(torch.cumulative_trapezoid(heights, dx=1 / BINS), (1, 0))
