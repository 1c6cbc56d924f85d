"""Credit assignment: the error that each slot removes, and the error that is left. They are the detector's targets."""

import torch
from torch import Tensor

from lcm.perception.sprites import thresholds
from lcm.perception.sprites.decoder import Layers
from lcm.perception.sprites.networks import CELL
from lcm.perception.sprites.tensors import counting, median


def distance(first: Tensor, second: Tensor) -> Tensor:
    """[S, 3, ...] -> [S, ...]: Charbonnier's colour distance, √(‖a − b‖² + ε²) − ε with ε = 0.02."""
    difference = first - second
    return ((difference * difference).sum(1) + 4e-4).sqrt() - 0.02


def saliency(images: Tensor, backgrounds: Tensor, shadow_weight: Tensor | float = 1.0) -> Tensor:
    """[S, 3, ...] -> [S, ...]: the distance from the background, discounted where a shadow would explain it.

    With `shadow_weight` 0 nothing is discounted, so that grey objects on a lighter grey are found.
    """
    factor = (images * backgrounds).sum(1) / (backgrounds.square().sum(1) + 1e-4)
    shadowed, whole = backgrounds * factor.clamp(thresholds.DARKEST_SHADOW, 1)[:, None], distance(images, backgrounds)
    discounted = whole.minimum(thresholds.SHADOW_TINT * distance(images, shadowed) + thresholds.SHADOW_DISCOUNT * whole)
    return whole + shadow_weight * (discounted - whole)


def pooled(error: Tensor) -> Tensor:
    """[S, H, W]: the Gaussian-weighted sum near each cell, of the error beyond that of misplaced edges and noise."""
    noise = thresholds.NOISE_MEDIANS * median(error[:, ::2, ::2].flatten(1))[..., None]
    down, across = (
        (-((steps[:, None] - steps) ** 2) / (2 * thresholds.POOLING_CELLS**2)).clamp_min(-30).exp()
        for steps in (counting(side, error) for side in error.shape[1:])
    )
    return CELL**2 * down @ (error - thresholds.EDGE_ERROR - noise).relu() @ across


@torch.no_grad()
def assign_credit(
    images: Tensor, salient: Tensor, layers: Layers, colours: Tensor, contrast: Tensor
) -> tuple[Tensor, Tensor]:
    """The error [S, K] that each slot removes and those before it do not, and the `pooled` error [S, H, W] left.

    Both are in pixels of typical contrast. `images` [S, 3, H, W] has one pixel per cell, and `salient` their saliency.
    """
    pixels = images.flatten(2)
    error = salient.flatten(1).minimum(distance(pixels, layers.ground))
    left = error.minimum(distance(pixels, layers.compose(colours)))
    gains = []
    for slot in range(colours.shape[1]):
        better = error - distance(pixels, colours[:, slot, :, None] * layers.texture[:, None, slot])
        gained = layers.opacity[:, slot] * better.relu()
        gains.append((gained + layers.masks[:, slot] * better.clamp_max(0)).sum(1))
        error = error - gained
    return CELL**2 * torch.stack(gains, 1) / contrast, pooled(left.view_as(salient) / contrast)
