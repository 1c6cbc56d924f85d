"""What each slot earns by explaining pixels, and what no slot explains. This is what teaches the detector."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lcm.perception.sprites.background import median
from lcm.perception.sprites.decoder import Layers
from lcm.perception.sprites.networks import CELL
from lcm.perception.sprites.tensors import counting

_DARKEST_SHADOW = 0.45
_SHADOW_DISCOUNT = 0.15  # A darkened background is weak evidence of an object.
_REACH = 1.25  # Cells over which unexplained pixels are pooled.


@dataclass(frozen=True)
class Credit:
    """In pixels of typical contrast."""

    gains: Tensor  # [S, K]: what a slot explains that the slots before it do not
    unexplained: Tensor  # [S, H, W]: what is left near each cell


def distance(first: Tensor, second: Tensor) -> Tensor:
    """[S, 3, ...] -> [S, ...]: colour distance, smooth at 0."""
    difference = first - second
    return ((difference * difference).sum(1) + 4e-4).sqrt() - 0.02


def salience(images: Tensor, backgrounds: Tensor, shadiness: Tensor | float = 1.0) -> Tensor:
    """[S, 3, ...] -> [S, ...]: the distance from the background, mostly forgiven where a shadow would explain it.

    With `shadiness` 0 nothing is forgiven, so that grey objects on a lighter grey are found.
    """
    factor = ((images * backgrounds).sum(1) / (backgrounds.square().sum(1) + 1e-4)).clamp(_DARKEST_SHADOW, 1)
    whole = distance(images, backgrounds)
    forgiven = whole.minimum(2.5 * distance(images, backgrounds * factor[:, None]) + _SHADOW_DISCOUNT * whole)
    return whole + shadiness * (forgiven - whole)


def pooled(error: Tensor) -> Tensor:
    """[S, H, W] -> the mass near each cell, without the small errors of misplaced edges and of the scene's noise."""
    cells = (error - 0.15 - 2 * median(error[:, ::2, ::2].flatten(1))[..., None]).relu()
    down, across = (
        (-((steps[:, None] - steps) ** 2) / (2 * _REACH**2)).clamp_min(-30).exp()
        for steps in (counting(side, cells) for side in cells.shape[1:])
    )
    return CELL**2 * down @ cells @ across


@torch.no_grad()
def assign_credit(images: Tensor, salient: Tensor, layers: Layers, colours: Tensor, contrast: Tensor) -> Credit:
    """`images` [S, 3, H, W] has one pixel per cell, and `salient` their `salience`."""
    pixels = images.flatten(2)
    error = salient.flatten(1).minimum(distance(pixels, layers.ground))
    left = error.minimum(distance(pixels, layers.compose(colours)))
    gains = []
    for slot in range(colours.shape[1]):
        better = error - distance(pixels, colours[:, slot, :, None] * layers.texture[:, None, slot])
        gained = layers.opacity[:, slot] * better.relu()
        gains.append((gained + layers.masks[:, slot] * better.clamp_max(0)).sum(1))
        error = error - gained
    return Credit(CELL**2 * torch.stack(gains, 1) / contrast, pooled(left.view_as(salient) / contrast))
