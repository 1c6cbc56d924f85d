"""What an encoder leaves null: labels and attributes that it cannot read, and attributes that a label does not have."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.graph import ReadingScore


class Nulls(nn.Module):
    unread: Tensor  # [L + D + G] bool: the labels, the attributes and the scene attributes; L is at least 1
    absent: Tensor  # [L, D] bool

    def __init__(self, found: Schema) -> None:
        super().__init__()
        self.found, self.sizes = found, [max(1, len(found.labels)), len(found.attributes), len(found.scene_attributes)]
        self.register_buffer("unread", torch.zeros(sum(self.sizes), dtype=torch.bool))
        self.register_buffer("absent", torch.zeros(self.sizes[:2], dtype=torch.bool))

    @property
    def labels(self) -> Tensor:
        """[L] bool: those that are not read."""
        return self.unread[: self.sizes[0]]

    def forward(self, objects: Scenes, label: Tensor) -> Scenes:
        """The objects with NaN for each attribute that is null, given the index [S, K] of each one's label."""
        _, own, shared = self.unread.split(self.sizes)
        values = objects.values.masked_fill(own | self.absent[label] | ~objects.present[..., None], torch.nan)
        return replace(objects, values=values, scene_values=objects.scene_values.masked_fill(shared, torch.nan))

    def described(self, skills: Tensor) -> list[ReadingScore]:
        """An entry for all that has a score among `skills` [2, L + D + G], is not read, or is absent on a label."""
        found, labels = self.found, self.found.labels
        entries: list[dict] = [{"name": name, "of": "label"} for name in labels or [""]]
        for attribute, absent in zip(found.attributes, self.absent.T.tolist(), strict=True):
            names = [name for name, lacks in zip(labels, absent, strict=False) if lacks]
            entries.append({"name": attribute.name, "of": "attribute", "absent_on": names})
        entries += [{"name": attribute.name, "of": "scene attribute"} for attribute in found.scene_attributes]
        return [
            ReadingScore(**entry, read=not unread, **({} if math.isnan(score) else {"score": score, "error": error}))
            for entry, unread, (score, error) in zip(entries, self.unread.tolist(), skills.T.tolist(), strict=True)
            if unread or not math.isnan(score) or entry.get("absent_on")
        ]
