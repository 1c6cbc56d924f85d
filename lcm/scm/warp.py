"""A transform of an effect that makes its noise additive: the post-nonlinear model (Zhang and Hyvärinen, 2009)."""

from dataclasses import dataclass

from torch import Tensor

from lcm.scm.constants import LARGEST_LOG_RATIO


@dataclass(frozen=True)
class Warp:
    """t(z) = gain · log(1 + (z − edge) / offset), the shifted logarithm of Box and Cox (1964).

    Before the edge it goes on in a straight line, so every value has a likelihood. With a negative offset and gain,
    the edge is the upper end of the values.

    >>> import torch
    >>> warp = Warp(edge=-1.0, offset=0.5, gain=2.0)
    >>> warp.inverse(warp(torch.tensor([-3.0, 4.0]))).round().tolist()
    [-3.0, 4.0]
    """

    edge: float
    offset: float
    gain: float

    def __call__(self, values: Tensor) -> Tensor:
        ratio = (values - self.edge) / self.offset
        return self.gain * (ratio.clamp_min(0).log1p() + ratio.clamp_max(0))

    def slope(self, values: Tensor) -> Tensor:
        """dt/dz"""
        return self.gain / self.offset / (1 + ((values - self.edge) / self.offset).clamp_min(0))

    def inverse(self, warped: Tensor) -> Tensor:
        ratio = warped / self.gain
        return self.edge + self.offset * (ratio.clamp(0, LARGEST_LOG_RATIO).expm1() + ratio.clamp_max(0))


def warped(warp: Warp | None, values: Tensor) -> Tensor:
    return warp(values) if warp else values
