"""From attributes back to slots, so that the picture follows an edit or a sample."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.perception.one_hot import OneHot
from lcm.perception.regression import SparseRegression
from lcm.perception.sprites.background import RANK
from lcm.perception.sprites.slots import Slots


class InverseReadout(nn.Module):
    """Sparse regressions f: from an object's and its scene's attributes to its latents, and on to the background's."""

    def __init__(self, found: Schema, code_size: int) -> None:
        super().__init__()
        self.own, self.shared = OneHot(found.attributes), OneHot(found.scene_attributes)
        self.labels = max(1, len(found.labels))
        self.objects = SparseRegression(self.own.width + self.shared.width, self.labels, Slots.width(code_size))
        self.scene = SparseRegression(self.shared.width, 1, RANK)

    def forward(
        self, objects: Scenes, old: tuple[Scenes, Slots, Tensor] | None, origin: Tensor | None, dtype: torch.dtype
    ) -> tuple[Slots, Tensor]:
        """Slots and backgrounds: z' = z + f(new) − f(old), which keeps what the attributes do not describe."""
        inputs, label, scene = self._inputs(objects)
        latents, code = self.objects(inputs, label), self.scene(scene)
        if old is not None and origin is not None:
            old_inputs, old_label, old_scene = self._inputs(old[0])
            rest = old[1].latents - self.objects(old_inputs, old_label)
            latents = latents + rest.take_along_dim(origin.clamp_min(0)[..., None], 1) * (origin >= 0)[..., None]
            code = code + old[2] - self.scene(old_scene)
        slots = Slots.from_latents(objects.present, label.to(dtype), latents.to(dtype))
        return replace(slots, radius=slots.radius.clamp_min(0.25), colour=slots.colour.clamp(0, 1)), code.to(dtype)

    def fit(self, objects: Scenes, trusted: Tensor, slots: Slots, background: Tensor) -> None:
        inputs, label, scene = self._inputs(objects)
        self.objects.fit(inputs[trusted], slots.latents[trusted], label[trusted], robust=False)
        self.scene.fit(scene, background, robust=False)

    def _inputs(self, objects: Scenes) -> tuple[Tensor, Tensor, Tensor]:
        own, scene = self.own.expand(objects.values), self.shared.expand(objects.scene_values)
        label = nn.functional.one_hot(objects.labels.clamp_min(0), self.labels)
        return torch.cat([own, scene[:, None].expand(-1, own.shape[1], -1)], -1), label, scene
