"""The readout without annotations: position, size and colour by name, and what else shows as numbered latents."""

from dataclasses import replace

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute
from lcm.perception.colours import ColourWheel
from lcm.perception.interfaces import Readout
from lcm.perception.regression import SparseRegression
from lcm.perception.sprites import thresholds
from lcm.perception.sprites.autoencoder import Autoencoder
from lcm.perception.sprites.slots import SHADE_CODE, Decomposition, Slots

_LATENTS, _SCENE_LATENTS = 3, 2
_NAMES = ("x", "y", "size", "hue", "saturation", "brightness")
ATTRIBUTES = tuple(Attribute(name=name) for name in (*_NAMES, *(f"latent_{n}" for n in range(_LATENTS))))
SCENE_ATTRIBUTES = tuple(Attribute(name=f"scene_latent_{n}") for n in range(_SCENE_LATENTS))


class NamedReadout(Readout[Decomposition]):
    """x and y (down) are the middle of the whole shape's bounding box and size half its longer side, in image widths.

    An attribute that does not visibly vary within a label is constant, since its noise would only give false edges.
    """

    defined: Tensor
    origins: Tensor
    axes: Tensor
    constants: Tensor  # NaN for an attribute that varies
    scene_varies: Tensor

    def __init__(self, labels: int, code_size: int) -> None:
        super().__init__()
        self.wheel = ColourWheel()
        self.register_buffer("defined", torch.tensor(0))
        self.register_buffer("origins", torch.zeros(labels, 2 + code_size + SHADE_CODE))
        self.register_buffer("axes", torch.zeros(2 + code_size + SHADE_CODE, _LATENTS))
        self.register_buffer("constants", torch.full((len(ATTRIBUTES),), torch.nan))
        self.register_buffer("scene_varies", torch.ones(_SCENE_LATENTS))

    def forward(self, parts: Decomposition) -> tuple[Tensor, Tensor]:
        slots, boxes = parts.slots, parts.boxes
        latents = (_unnamed(slots) - slots.label @ self.origins) @ self.axes
        values = torch.cat([boxes[..., :2], boxes[..., 2:].amax(-1, True), self.wheel(slots.colour), latents], -1)
        scene = parts.background[:, :_SCENE_LATENTS] * self.scene_varies
        return torch.where(self.constants.isnan(), values, self.constants), scene

    def fit(self, autoencoder: Autoencoder, parts: Decomposition, scenes: Scenes) -> None:
        """The attributes are defined once: a graph that was learnt on them must keep its meaning."""
        if parts.trusted.any() and not self.defined:
            self._define(autoencoder, parts)

    def score(self, autoencoder: Autoencoder, parts: Decomposition, scenes: Scenes) -> Tensor:
        """[2, D + G]: test-retest reliability, 1 − E(z' − z)² / 2 Var z, with z' read from z's drawing; and 0."""
        parts = parts[: thresholds.REDRAWN_SCENES]
        drawn = autoencoder.render(parts.slots, parts.background, autoencoder.preprocessor.size)
        again = autoencoder.encode((255 * drawn).round().byte().permute(0, 2, 3, 1))
        apart = torch.cdist(parts.slots.centre, again.slots.centre)
        gap, nearest = apart.masked_fill(~again.slots.present[:, None], torch.inf).min(2)
        (values, scene), (new_values, new_scene) = self(parts), self(again)
        same = parts.trusted & (gap < thresholds.SAME_READING)
        pairs = (values[same], new_values.take_along_dim(nearest[..., None], 1)[same]), (scene, new_scene)
        ratios = [(new - old).square().sum(0) / (old - old.mean(0)).square().sum(0) for old, new in pairs]
        return torch.nn.functional.pad(1 - torch.cat(ratios)[None].double() / 2, (0, 0, 0, 1))

    def _define(self, autoencoder: Autoencoder, parts: Decomposition) -> None:
        """Latents are principal components, with each input weighted by its effect on the picture."""
        slots, trusted = parts.slots, parts.trusted
        label = slots.label[trusted]
        averaging = (label / label.sum(0).clamp_min(1)).T
        self.wheel.fit(slots.colour[trusted])
        self.origins.copy_(averaging @ _unnamed(slots)[trusted])
        centred = _unnamed(slots)[trusted] - label @ self.origins
        spread = centred.square().mean(0).sqrt().clamp_min(1e-6)
        weights = _effects(autoencoder, parts[: thresholds.PROBED_SCENES], spread) / spread
        axes = torch.linalg.eigh((centred * weights).T @ (centred * weights)).eigenvectors.flip(1)[:, :_LATENTS]
        self.axes.copy_(weights[:, None] * axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign())

        values, scene = self(parts)
        values = values[trusted]
        spread = (values - label @ (averaging @ values)).abs().quantile(thresholds.SPREAD_QUANTILE, dim=0)
        varies = thresholds.SPREAD_FACTOR * spread > values.new_tensor(thresholds.LEAST_SPREADS)
        self.constants.copy_(torch.where(varies, torch.nan, values.mean(0)))
        self.scene_varies.copy_(_novelty(scene) > thresholds.LEAST_SCENE_SPREAD)
        self.defined.fill_(1)


def _unnamed(slots: Slots) -> Tensor:
    return torch.cat([slots.shade, slots.code], -1)


def _effects(autoencoder: Autoencoder, parts: Decomposition, steps: Tensor) -> Tensor:
    """How far the picture of one object moves, in the Euclidean norm, when each unnamed latent moves by its step."""
    slots, frame, effects = parts.slots, autoencoder.preprocessor.frame, []
    before = autoencoder.render(slots, parts.background, frame)
    for step in steps.diag():
        moved = replace(slots, shade=slots.shade + step[:2], code=slots.code + step[2:])
        effects.append((autoencoder.render(moved, parts.background, frame) - before).norm())
    return torch.stack(effects) / (autoencoder.preprocessor.contrast * slots.present.sum().clamp_min(1).sqrt())


def _novelty(columns: Tensor) -> Tensor:
    """The spread of each column that those before it do not predict; 0 if they predict most of it."""
    spreads = []
    for index, column in enumerate(columns.T):
        regression = SparseRegression(index, 1, 1).to(columns.device)
        regression.fit(columns[:, :index], column[:, None])
        spreads.append(regression.error * (regression.error > thresholds.LEAST_NOVELTY * column.std(correction=0)))
    return torch.cat(spreads)
