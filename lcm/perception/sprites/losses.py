"""The autoencoder's losses, from pixels and from each scene's bag of labels if it has one."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from lcm.data.scenes import Scenes
from lcm.distributed import Communicator, mean
from lcm.perception.sprites import thresholds
from lcm.perception.sprites.autoencoder import Autoencoder
from lcm.perception.sprites.credit import assign_credit, distance, pooled, saliency
from lcm.perception.sprites.decoder import Layers, Sprites, arrange
from lcm.perception.sprites.matching import match_labels
from lcm.perception.sprites.networks import CELL, background_residual, heat_loss, peaks
from lcm.perception.sprites.preprocessing import Preprocessed
from lcm.perception.sprites.slots import Slots
from lcm.perception.sprites.tensors import slots_needed
from lcm.randomness import keyed_normal

_CODE_NOISE = 7001  # The salt of the reparameterisation's draws.


def loss_terms(
    autoencoder: Autoencoder, scenes: Scenes, whole: Preprocessed, seed: int, step: int, comm: Communicator
) -> tuple[dict[str, Tensor], Slots, Tensor]:
    """The weighted terms of a β-VAE (Higgins et al., 2017) and its detector; the slots; and their presence [S, K]."""
    contrast, settings, batch = autoencoder.preprocessor.contrast, autoencoder.settings, whole.subsampled(step)
    residual, pixels = background_residual(whole.images, whole.backgrounds, contrast), batch.images.flatten(2)
    salient = saliency(batch.images, batch.backgrounds, autoencoder.decoder.shadow_weight())

    heat = autoencoder.detector(residual)
    guide = heat.detach()
    if step < thresholds.BOOTSTRAP_STEPS:
        stand_in = _local_maxima(pooled(salient / contrast), settings.smallest_object)
        guide = torch.where(autoencoder.pretrained > 0, guide, stand_in)
    points, present = _propose(guide, scenes.count, autoencoder.capacity)
    slots, log_labels, spread = autoencoder.glimpse(residual, points, present)
    given = match_labels(log_labels, present, scenes.labels)
    draws = keyed_normal(scenes.identity, (_CODE_NOISE, seed, step), slots.code.shape[1:]).to(residual)
    label = torch.where(given.any(-1, keepdim=True), given, slots.label.detach())
    sampled = replace(slots, code=slots.code + spread * draws, label=label)
    sprites = autoencoder.decoder(sampled)
    layers = arrange(sampled, sprites, batch.backgrounds, batch.grid)
    drawn = layers.compose(colours := layers.best_colours(pixels))

    gains, unexplained = assign_credit(batch.images, salient, layers, colours, contrast)
    targets, missed = _presence_targets(gains, unexplained, present, scenes.count >= 0, settings.smallest_object)
    divergence = ((slots.code**2 + spread**2 - 1) / 2 - spread.log()).sum(-1)
    code_cost = settings.code_cost * min(1.0, thresholds.FIRST_CODE_COST + 2 * step / settings.steps)
    totals = {
        "reconstruction": CELL**2 * distance(drawn, pixels).sum() / contrast,
        "masks": thresholds.MIXTURE_WEIGHT * CELL**2 * _mixture_error(layers, drawn, pixels) / contrast,
        "detection": heat_loss(heat, torch.cat([slots.centre.detach(), missed], 1), targets),
        "labels": -thresholds.LABEL_WEIGHT * ((log_labels * given).sum(-1) * targets[:, :-1]).sum(),
        "codes": ((code_cost * divergence + _regulariser(slots, sprites)) * present).sum(),
    }
    means = thresholds.PIXEL * mean(comm, torch.stack([*totals.values()]), len(scenes))
    return dict(zip(totals, means, strict=True)), slots, targets[:, :-1]


def _local_maxima(mass: Tensor, smallest: float) -> Tensor:
    """A heat map with a peak at each broad local maximum of `mass` [S, H, W]."""
    highest = functional.max_pool2d(mass[:, None], 5, 1, 2)[:, 0]
    return torch.where(mass == highest, mass - smallest, mass / 100 - 10) + thresholds.CANDIDATE


def _propose(heat: Tensor, count: Tensor, capacity: int) -> tuple[Tensor, Tensor]:
    """As many peaks as the scene has objects or, if that is unknown, those that are high enough."""
    heights, points = peaks(heat, capacity)
    listed = torch.arange(capacity, device=count.device) < count[:, None]
    present = torch.where(count[:, None] < 0, heights > thresholds.CANDIDATE, listed & heights.isfinite())
    return points[:, : slots_needed(present)], present[:, : slots_needed(present)]


def _presence_targets(
    gains: Tensor, unexplained: Tensor, present: Tensor, counted: Tensor, smallest: float
) -> tuple[Tensor, Tensor]:
    """Heights [S, K + 1] for each slot's peak and for one at the largest error left, and that one's place [S, 1, 2].

    If the count is known and an object is missed, some slot is misplaced: the weakest one's target is lowered.
    """
    mass, missed = peaks(unexplained, 1)
    ranked = gains.masked_fill(~present, torch.inf)
    weakest = counted[:, None] & (ranked == ranked.amin(1, keepdim=True))
    lowered = weakest * (2 * (mass - smallest) / ranked.clamp_min(smallest)).clamp(0, 1)
    presence = present * (gains / smallest - 0.5).clamp(0, 1) * (1 - lowered)
    return torch.cat([presence, (mass / smallest - 0.5).clamp(0, 1)], 1), missed


def _mixture_error(layers: Layers, drawn: Tensor, pixels: Tensor) -> Tensor:
    """The error if each pixel were either objects or background. A blend could pass a dark object off as sheer."""
    bare = layers.bare[:, 0]
    with torch.no_grad():
        objects = (drawn - layers.bare * layers.ground) / (1 - layers.bare).clamp_min(1e-2)
        as_object = torch.where(bare < 0.99, distance(objects, pixels), distance(drawn, pixels))
        as_ground = distance(layers.ground, pixels)
    return torch.lerp(as_object, as_ground, bare).sum()


def _regulariser(slots: Slots, sprites: Sprites) -> Tensor:
    """[S, K]: keeps each shape in its canonical frame, and at 0 whatever the pixels leave open."""
    slack = sprites.shading.sum((-2, -1)) + slots.shade.square().sum(-1) + slots.depth[..., 0] ** 2
    return thresholds.FRAME_WEIGHT * sprites.drift() + thresholds.REST_WEIGHT * slack
