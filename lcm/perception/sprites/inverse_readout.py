"""From attributes back to percepts, so that the picture follows an edit or a sample."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.perception.one_hot import OneHot
from lcm.perception.regression import SparseRegression
from lcm.perception.sprites.background import RANK
from lcm.perception.sprites.slots import Slots


@dataclass(frozen=True)
class Reading:
    """What perception makes of a batch: the objects, and all that is needed to draw them again."""

    objects: Scenes  # on the axes of `Vision.found`, real objects first; no images
    trusted: Tensor  # [S, K]: false for an object too hidden, cut off or ill drawn to have been read well
    percepts: Slots
    background: Tensor  # [S, RANK]

    @property
    def observed(self) -> Scenes:
        """What the structural model learns from: an object that is not trusted has no values."""
        return replace(self.objects, values=self.objects.values.masked_fill(~self.trusted[..., None], torch.nan))


class Writer(nn.Module):
    def __init__(self, found: Schema, code_size: int) -> None:
        super().__init__()
        self.coding, self.scene_coding = OneHot(found.attributes), OneHot(found.scene_attributes)
        self.kinds = max(1, len(found.labels))
        inputs = self.coding.width + self.scene_coding.width
        self.objects = SparseRegression(inputs, self.kinds, Slots.width(code_size))
        self.scene = SparseRegression(self.scene_coding.width, 1, RANK)

    def forward(self, old: Reading | None, objects: Scenes, origin: Tensor, dtype: torch.dtype) -> Reading:
        """percept' = percept + writer(new) − writer(old), which keeps whatever the attributes do not describe."""
        inputs, kind, scene = self._inputs(objects)
        numbers, background = self.objects(inputs, kind), self.scene(scene, scene.new_ones(len(scene), 1))
        if old is not None:
            old_inputs, old_kind, old_scene = self._inputs(old.objects)
            rest = old.percepts.numbers - self.objects(old_inputs, old_kind)
            numbers = numbers + rest.take_along_dim(origin.clamp_min(0)[..., None], 1) * (origin >= 0)[..., None]
            background = background + old.background - self.scene(old_scene, scene.new_ones(len(scene), 1))
        percepts = Slots.from_numbers(objects.present, kind.to(dtype), numbers.to(dtype))
        percepts = replace(percepts, radius=percepts.radius.clamp_min(0.25), colour=percepts.colour.clamp(0, 1))
        return Reading(objects, objects.present, percepts, background.to(dtype))

    def fit(self, reading: Reading) -> None:
        inputs, kind, scene = self._inputs(reading.objects)
        trusted = reading.trusted
        self.objects.fit(inputs[trusted], kind[trusted], reading.percepts.numbers[trusted], robust=False)
        self.scene.fit(scene, scene.new_ones(len(scene), 1), reading.background, robust=False)

    def _inputs(self, objects: Scenes) -> tuple[Tensor, Tensor, Tensor]:
        scene = self.scene_coding.expand(objects.scene_values)
        own = self.coding.expand(objects.values)
        kind = nn.functional.one_hot(objects.labels.clamp_min(0), self.kinds)
        return torch.cat([own, scene[:, None].expand(-1, own.shape[1], -1)], -1), kind, scene
