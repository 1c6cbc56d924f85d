"""Random numbers that depend on a scene's identity, and not on the worker or batch that it lands in."""

import math
from collections.abc import Sequence
from enum import IntEnum

import torch
from torch import Tensor


class Purpose(IntEnum):
    """The salts that keep the draws for different purposes independent."""

    FOLDS, DITHER, SUBSAMPLE, ASSESSMENT, BATCH, RECOMPOSITION = range(101, 107)
    REDRAWING = 120


def keyed_uniform(identity: Tensor, salt: int | Sequence[int], shape: Sequence[int]) -> Tensor:
    """[S, *shape] float64 in (0, 1). `salt` is what else they depend on, such as (purpose, seed, step)."""
    state = identity
    for word in [salt] if isinstance(salt, int) else salt:
        state = _mix(state + word)
    state = state.view(-1, *[1] * len(shape))
    for axis, size in enumerate(shape):  # one axis at a time, so that padding an axis changes no number
        state = _mix(state + torch.arange(size, device=identity.device).view(-1, *[1] * (len(shape) - axis - 1)))
    return ((state & (2**52 - 1)).double() + 0.5) / 2**52


def keyed_normal(identity: Tensor, salt: int | Sequence[int], shape: Sequence[int]) -> Tensor:
    return math.sqrt(2) * (2 * keyed_uniform(identity, salt, shape) - 1).erfinv()


def _mix(state: Tensor) -> Tensor:
    """The SplitMix64 step, in wrapping signed arithmetic."""
    state = state + (0x9E3779B97F4A7C15 - 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1)):
        state = (state ^ ((state >> shift) & (2 ** (64 - shift) - 1))) * factor
    return state
