"""The readout without annotations: position, size and colour by name, and what else shows as numbered latents."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute
from lcm.perception.colours import ColourWheel
from lcm.perception.regression import SparseRegression
from lcm.perception.sprites.autoencoder import Autoencoder, Seen
from lcm.perception.sprites.slots import SHADE_CODE, Slots

_LATENTS, _SCENE_LATENTS = 3, 2
_NAMES = ("x", "y", "size", "hue", "saturation", "brightness")
ATTRIBUTES = tuple(Attribute(name=name) for name in (*_NAMES, *(f"latent_{n}" for n in range(_LATENTS))))
SCENE_ATTRIBUTES = tuple(Attribute(name=f"scene_latent_{n}") for n in range(_SCENE_LATENTS))

_SMALLEST_SPREAD = (0.0, 0.0, 0.003, 0.01, 0.03, 0.03, *[0.6] * _LATENTS)  # Less is the encoder's noise.
_SMALLEST_SCENE_SPREAD = 0.004
_PROBED = 64  # Scenes in which the visible effect of each number is measured.


class NamedReadout(nn.Module):
    """x and y (down) are the middle of the whole shape's bounding box and size half its longer side, in image widths.

    An attribute that does not visibly vary within a label is constant, since its noise would only give false edges.
    """

    defined: Tensor
    origins: Tensor
    axes: Tensor
    constants: Tensor  # NaN for an attribute that varies
    scene_varies: Tensor
    error: Tensor
    scene_error: Tensor

    def __init__(self, kinds: int, code_size: int) -> None:
        super().__init__()
        self.wheel = ColourWheel()
        self.register_buffer("defined", torch.tensor(0))
        self.register_buffer("origins", torch.zeros(kinds, 2 + code_size + SHADE_CODE))
        self.register_buffer("axes", torch.zeros(2 + code_size + SHADE_CODE, _LATENTS))
        self.register_buffer("constants", torch.full((len(ATTRIBUTES),), torch.nan))
        self.register_buffer("scene_varies", torch.ones(_SCENE_LATENTS))
        self.register_buffer("error", torch.zeros(len(ATTRIBUTES)))
        self.register_buffer("scene_error", torch.zeros(_SCENE_LATENTS))

    def forward(self, seen: Seen) -> tuple[Tensor, Tensor]:
        """Attributes [S, K, D] and scene attributes [S, G]."""
        percepts, boxes = seen.percepts, seen.boxes
        latents = (_unnamed(percepts) - percepts.kind @ self.origins) @ self.axes
        values = torch.cat([boxes[..., :2], boxes[..., 2:].amax(-1, True), self.wheel(percepts.colour), latents], -1)
        scene = seen.background[:, :_SCENE_LATENTS] * self.scene_varies
        return torch.where(self.constants.isnan(), values, self.constants), scene

    def fit(self, autoencoder: Autoencoder, seen: Seen, scenes: Scenes) -> None:
        """The attributes are defined once: a graph that was learnt on them must keep its meaning."""
        if seen.trusted.any():
            if not self.defined:
                self._define(autoencoder, seen)
            self._measure_error(autoencoder, seen[: 4 * _PROBED])

    def _define(self, autoencoder: Autoencoder, seen: Seen) -> None:
        """Latents are principal components, with each number weighted by its effect on the picture."""
        percepts, trusted = seen.percepts, seen.trusted
        kind = percepts.kind[trusted]
        averaging = (kind / kind.sum(0).clamp_min(1)).T
        self.wheel.fit(percepts.colour[trusted])
        self.origins.copy_(averaging @ _unnamed(percepts)[trusted])
        centred = _unnamed(percepts)[trusted] - kind @ self.origins
        spread = centred.square().mean(0).sqrt().clamp_min(1e-6)
        weights = _effects(autoencoder, seen[:_PROBED], spread) / spread
        axes = torch.linalg.eigh((centred * weights).T @ (centred * weights)).eigenvectors.flip(1)[:, :_LATENTS]
        self.axes.copy_(weights[:, None] * axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign())

        values, scene = self(seen)
        values = values[trusted]
        spread = 1.2 * (values - kind @ (averaging @ values)).abs().quantile(0.6, dim=0)
        self.constants.copy_(torch.where(spread > values.new_tensor(_SMALLEST_SPREAD), torch.nan, values.mean(0)))
        self.scene_varies.copy_(_novelty(scene) > _SMALLEST_SCENE_SPREAD)
        self.defined.fill_(1)

    def _measure_error(self, autoencoder: Autoencoder, seen: Seen) -> None:
        """How much the attributes change when the model reads its own drawing: a lower bound of the true error."""
        drawn = autoencoder.picture(seen.percepts, seen.background, autoencoder.preprocessor.size)
        again = autoencoder.see((255 * drawn).round().byte().permute(0, 2, 3, 1))
        apart = torch.cdist(seen.percepts.centre, again.percepts.centre)
        gap, nearest = apart.masked_fill(~again.percepts.present[:, None], torch.inf).min(2)
        (values, scene), (new_values, new_scene) = self(seen), self(again)
        changes = (new_values.take_along_dim(nearest[..., None], 1) - values)[seen.trusted & (gap < 2)]
        self.error.copy_(changes.square().mean(0).sqrt().nan_to_num())
        self.scene_error.copy_((new_scene - scene).square().mean(0).sqrt())


def _unnamed(percepts: Slots) -> Tensor:
    return torch.cat([percepts.shade, percepts.code], -1)


def _effects(autoencoder: Autoencoder, seen: Seen, steps: Tensor) -> Tensor:
    """How far the picture of one object moves, in the Euclidean norm, when each unnamed number moves by its step."""
    percepts, frame, effects = seen.percepts, autoencoder.preprocessor.frame, []
    before = autoencoder.picture(percepts, seen.background, frame)
    for step in steps.diag():
        moved = replace(percepts, shade=percepts.shade + step[:2], code=percepts.code + step[2:])
        effects.append((autoencoder.picture(moved, seen.background, frame) - before).norm())
    return torch.stack(effects) / (autoencoder.preprocessor.contrast * percepts.present.sum().clamp_min(1).sqrt())


def _novelty(columns: Tensor) -> Tensor:
    """The spread of each column that those before it do not predict; 0 if they predict most of it."""
    spreads = []
    for index in range(columns.shape[1]):
        regression = SparseRegression(index, 1, 1).to(columns.device)
        regression.fit(columns[:, :index], torch.ones_like(columns[:, :1]), columns[:, index, None], robust=False)
        spreads.append(regression.error * (regression.error > 0.3 * columns[:, index].std(correction=0)))
    return torch.cat(spreads)
