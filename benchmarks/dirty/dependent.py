"""Scenes that depend on each other, while each alone is distributed as its world says."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from benchmarks.drawing import Truth
from lcm.worlds.mechanical import MechanicalWorld

DRAWS = 160
"""More than a scene of a `random` world takes, of either kind."""
Latent = NDArray[np.float64]  # [2, DRAWS] standard normal: for the attributes' noise, and for discrete choices


class Copula:
    """Stands in for a generator. Its k-th draw of a kind has the quantile of the k-th latent of that kind."""

    def __init__(self, latent: Latent) -> None:
        self.noises, self.choices = (iter(each) for each in ndtr(latent).tolist())

    def normal(self, size: None) -> Any:
        return ndtri(next(self.noises))

    def uniform(self, low: float, high: float, size: None) -> float:
        return low + (high - low) * next(self.noises)

    def exponential(self, size: None) -> Any:
        return -np.log(next(self.noises))

    def gumbel(self, centre: float, scale: float, size: None) -> Any:
        return centre - scale * np.log(self.exponential(size))

    def laplace(self, centre: float, scale: float, size: None) -> Any:
        side = 2 * next(self.noises) - 1
        return centre - scale * np.sign(side) * np.log(1 - abs(side))

    def random(self) -> float:
        return next(self.choices)

    def integers(self, low: int, high: int | None = None) -> int:
        return int(self.random() * low) if high is None else low + int(self.random() * (high - low))

    def permutation(self, count: int) -> NDArray[np.int64]:
        return np.argsort([self.random() for _ in range(count)])


def scenes_from(world: MechanicalWorld, latents: Iterator[Latent]) -> list[Truth]:
    return [world.draw(Copula(latent), "train").truth for latent in latents]


def clips(generator: np.random.Generator, lengths: Sequence[int], jitter: float) -> Iterator[Latent]:
    """The frames of a clip have the same objects and relations, and noise that differs by `jitter` of its spread."""
    for length in lengths:
        shared = generator.normal(size=(2, DRAWS))
        for _ in range(length):
            yield np.stack([(1 - jitter**2) ** 0.5 * shared[0] + jitter * generator.normal(size=DRAWS), shared[1]])


def series(generator: np.random.Generator, length: int, correlation: float) -> Iterator[Latent]:
    """Every latent is a stationary autoregression of order 1."""
    latent = generator.normal(size=(2, DRAWS))
    for _ in range(length):
        yield (latent := correlation * latent + (1 - correlation**2) ** 0.5 * generator.normal(size=(2, DRAWS)))
