"""From attributes back to percepts, so that the picture follows an edit or a sample."""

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
    def __init__(self, found: Schema, code_size: int) -> None:
        super().__init__()
        self.coding, self.scene_coding = OneHot(found.attributes), OneHot(found.scene_attributes)
        self.kinds = max(1, len(found.labels))
        inputs = self.coding.width + self.scene_coding.width
        self.objects = SparseRegression(inputs, self.kinds, Slots.width(code_size))
        self.scene = SparseRegression(self.scene_coding.width, 1, RANK)

    def forward(
        self, objects: Scenes, old: tuple[Scenes, Slots, Tensor] | None, origin: Tensor | None, dtype: torch.dtype
    ) -> tuple[Slots, Tensor]:
        """Slots and backgrounds: slot' = slot + f(new) − f(old), which keeps what the attributes do not describe."""
        inputs, kind, scene = self._inputs(objects)
        numbers, background = self.objects(inputs, kind), self.scene(scene, scene.new_ones(len(scene), 1))
        if old is not None and origin is not None:
            old_inputs, old_kind, old_scene = self._inputs(old[0])
            rest = old[1].numbers - self.objects(old_inputs, old_kind)
            numbers = numbers + rest.take_along_dim(origin.clamp_min(0)[..., None], 1) * (origin >= 0)[..., None]
            background = background + old[2] - self.scene(old_scene, scene.new_ones(len(scene), 1))
        slots = Slots.from_numbers(objects.present, kind.to(dtype), numbers.to(dtype))
        return replace(slots, radius=slots.radius.clamp_min(0.25), colour=slots.colour.clamp(0, 1)), background.to(
            dtype
        )

    def fit(self, objects: Scenes, trusted: Tensor, slots: Slots, background: Tensor) -> None:
        inputs, kind, scene = self._inputs(objects)
        self.objects.fit(inputs[trusted], kind[trusted], slots.numbers[trusted], robust=False)
        self.scene.fit(scene, scene.new_ones(len(scene), 1), background, robust=False)

    def _inputs(self, objects: Scenes) -> tuple[Tensor, Tensor, Tensor]:
        scene = self.scene_coding.expand(objects.scene_values)
        own = self.coding.expand(objects.values)
        kind = nn.functional.one_hot(objects.labels.clamp_min(0), self.kinds)
        return torch.cat([own, scene[:, None].expand(-1, own.shape[1], -1)], -1), kind, scene
