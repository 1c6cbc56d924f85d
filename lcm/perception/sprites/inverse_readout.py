"""From attributes back to slots, so that the picture follows an edit or a sample."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.perception.one_hot import OneHot
from lcm.perception.regression import SparseRegression
from lcm.perception.sprites.background import RANK
from lcm.perception.sprites.slots import Decomposition, Slots


class InverseReadout(nn.Module):
    """Sparse regressions f: from an object's and its scene's attributes to its latents, and on to the background's."""

    def __init__(self, found: Schema, code_size: int) -> None:
        super().__init__()
        self.own, self.shared = OneHot(found.attributes), OneHot(found.scene_attributes)
        labels = max(1, len(found.labels))
        self.objects = SparseRegression(self.own.width + self.shared.width, labels, Slots.width(code_size))
        self.scene = SparseRegression(self.shared.width, 1, RANK)

    def forward(
        self, objects: Scenes, label: Tensor, old: tuple[Scenes, Slots, Tensor] | None, origin: Tensor | None
    ) -> tuple[Slots, Tensor]:
        """Slots of one-hot `label` [S, K, L], and backgrounds: z' = z + f(new) − f(old), which keeps all else."""
        inputs, scene = self._inputs(objects)
        latents, code = self.objects(inputs, label), self.scene(scene)
        if old is not None and origin is not None:
            old_inputs, old_scene = self._inputs(old[0])
            rest = old[1].latents - self.objects(old_inputs, old[1].label)
            latents = latents + rest.take_along_dim(origin.clamp_min(0)[..., None], 1) * (origin >= 0)[..., None]
            code = code + old[2] - self.scene(old_scene)
        slots = Slots.from_latents(objects.present, label, latents.to(label))
        return replace(slots, radius=slots.radius.clamp_min(0.25), colour=slots.colour.clamp(0, 1)), code.to(label)

    def fit(self, objects: Scenes, parts: Decomposition) -> None:
        inputs, scene = self._inputs(objects)
        self.objects.fit(inputs[parts.trusted], parts.slots.latents[parts.trusted], parts.slots.label[parts.trusted])
        self.scene.fit(scene, parts.background)

    def _inputs(self, objects: Scenes) -> tuple[Tensor, Tensor]:
        own, scene = self.own.expand(objects.values), self.shared.expand(objects.scene_values)
        return torch.cat([own, scene[:, None].expand(-1, own.shape[1], -1)], -1), scene
