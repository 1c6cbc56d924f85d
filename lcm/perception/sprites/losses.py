"""The losses that teach the autoencoder from pixels, and from each scene's bag of labels if it has one."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from lcm.data.scenes import Scenes
from lcm.distributed import Communicator, mean
from lcm.perception.sprites.autoencoder import Autoencoder
from lcm.perception.sprites.credit import Credit, assign_credit, distance, pooled, salience
from lcm.perception.sprites.decoder import Layers, Sprites, arrange
from lcm.perception.sprites.matching import deal_labels
from lcm.perception.sprites.networks import CANDIDATE, CELL, heat_loss, peaks, stimulus
from lcm.perception.sprites.preprocessing import View
from lcm.perception.sprites.slots import Slots
from lcm.perception.sprites.tensors import slots_needed
from lcm.randomness import keyed_normal

PIXEL = 0.01  # The loss of one wrong pixel of typical contrast. The other terms are weighted against it.
_CODE_NOISE = 7001
_BOOTSTRAP = 100  # Steps in which salience stands in for the untrained detector.


@dataclass(frozen=True)
class Lesson:
    terms: dict[str, Tensor]  # weighted, to be added up
    view: View
    percepts: Slots
    useful: Tensor  # [S, K] from 0 to 1: how far each slot has earned its place


def teach(autoencoder: Autoencoder, scenes: Scenes, whole: View, seed: int, step: int, comm: Communicator) -> Lesson:
    contrast, settings = autoencoder.preprocessor.contrast, autoencoder.settings
    seen = stimulus(whole.images, whole.backgrounds, contrast)
    view = whole.sparse(step)
    pixels, salient = view.images.flatten(2), salience(view.images, view.backgrounds, autoencoder.decoder.shadiness())

    heat = autoencoder.detector(seen)
    taught = step >= _BOOTSTRAP or bool(autoencoder.inherited)
    guide = heat.detach() if taught else _summits(pooled(salient / contrast), settings.smallest_object)
    points, present = _propose(guide, scenes.count, autoencoder.slots)
    glimpsed = autoencoder.reader(seen, points, present)
    percepts, given = glimpsed.percepts, deal_labels(glimpsed.label_scores, present, scenes.labels)
    draws = keyed_normal(scenes.identity, (_CODE_NOISE, seed, step), percepts.code.shape[1:]).to(seen)
    sampled = replace(
        percepts,
        code=percepts.code + glimpsed.code_spread * draws,
        kind=torch.where(given.any(-1, keepdim=True), given, percepts.kind.detach()),
    )
    sprites = autoencoder.decoder(sampled)
    layers = arrange(sampled, sprites, view.backgrounds, view.grid)
    colours = layers.best_colours(pixels)
    drawn = layers.compose(colours)

    credit = assign_credit(view.images, salient, layers, colours, contrast)
    useful, missed, urgency = _verdict(credit, present, scenes.count >= 0, settings.smallest_object)
    centres = torch.cat([percepts.centre.detach(), missed], 1)
    information = ((percepts.code**2 + glimpsed.code_spread**2 - 1) / 2 - glimpsed.code_spread.log()).sum(-1)
    code_cost = settings.code_cost * min(1.0, 0.1 + 2 * step / settings.steps)  # A code priced too early is never used.
    totals = {
        "reconstruction": CELL**2 * distance(drawn, pixels).sum() / contrast,
        "masks": 0.25 * CELL**2 * _mixture_error(layers, drawn, pixels) / contrast,
        "detection": heat_loss(heat, centres, torch.cat([useful, urgency], 1)),
        "labels": -5 * ((glimpsed.label_scores * given).sum(-1) * useful).sum(),
        "codes": ((code_cost * information + _restraint(percepts, sprites)) * present).sum(),
    }
    means = PIXEL * mean(comm, torch.stack([*totals.values()]), len(scenes))
    return Lesson(dict(zip(totals, means, strict=True)), whole, percepts, useful)


def _summits(mass: Tensor, smallest: float) -> Tensor:
    """A heat map with a peak at each broad local maximum of `mass` [S, H, W]."""
    highest = functional.max_pool2d(mass[:, None], 5, 1, 2)[:, 0]
    return torch.where(mass == highest, mass - smallest, mass / 100 - 10) + CANDIDATE


def _propose(heat: Tensor, count: Tensor, slots: int) -> tuple[Tensor, Tensor]:
    """As many peaks as the scene has objects or, if that is unknown, those that are high enough."""
    heights, points = peaks(heat, slots)
    listed = torch.arange(slots, device=count.device) < count[:, None]
    present = torch.where(count[:, None] < 0, heights > CANDIDATE, listed & heights.isfinite())
    return points[:, : slots_needed(present)], present[:, : slots_needed(present)]


def _verdict(credit: Credit, present: Tensor, counted: Tensor, smallest: float) -> tuple[Tensor, Tensor, Tensor]:
    """How high each slot's peak should be [S, K], and where [S, 1, 2] and how high [S, 1] one is missing.

    If the count is known and an object is missed, some slot is misplaced: the weakest is blamed.
    """
    mass, missed = peaks(credit.unexplained, 1)
    gains = credit.gains.masked_fill(~present, torch.inf)
    blamed = counted[:, None] & (gains == gains.amin(1, keepdim=True))
    blame = blamed * (2 * (mass - smallest) / gains.clamp_min(smallest)).clamp(0, 1)
    useful = present * (credit.gains / smallest - 0.5).clamp(0, 1) * (1 - blame)
    return useful, missed, (mass / smallest - 0.5).clamp(0, 1)


def _mixture_error(layers: Layers, drawn: Tensor, pixels: Tensor) -> Tensor:
    """The error if each pixel were either objects or background. A blend could pass a dark object off as sheer."""
    bare = layers.bare[:, 0]
    with torch.no_grad():
        objects = (drawn - layers.bare * layers.ground) / (1 - layers.bare).clamp_min(1e-2)
        as_object = torch.where(bare < 0.99, distance(objects, pixels), distance(drawn, pixels))
        as_ground = distance(layers.ground, pixels)
    return torch.lerp(as_object, as_ground, bare).sum()


def _restraint(percepts: Slots, sprites: Sprites) -> Tensor:
    """[S, K]: keeps each shape in its frame, and at rest whatever the pixels leave open."""
    slack = sprites.shading.sum((-2, -1)) + percepts.shade.square().sum(-1) + percepts.depth[..., 0] ** 2
    return 100 * sprites.drift() + 0.01 * slack
