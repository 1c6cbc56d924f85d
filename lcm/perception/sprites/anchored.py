"""The readout from slots to the user's own attributes, learnt from the few scenes that have them."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.perception.colours import ColourWheel, hsv
from lcm.perception.interfaces import Readout
from lcm.perception.one_hot import OneHot
from lcm.perception.regression import SparseRegression
from lcm.perception.sprites.autoencoder import Autoencoder
from lcm.perception.sprites.background import RANK
from lcm.perception.sprites.slots import SHADE_CODE, Decomposition
from lcm.perception.sprites.thresholds import MISMATCH, SCENE_CODES


class AnchoredReadout(Readout[Decomposition]):
    """Sparse regressions on each slot's box, latents and colour, fitted in turn with a Hungarian matching."""

    def __init__(self, found: Schema, code_size: int) -> None:
        super().__init__()
        self.own, self.shared = OneHot(found.attributes), OneHot(found.scene_attributes)
        labels, features = max(1, len(found.labels)), 14 + code_size + SHADE_CODE
        self.wheel = ColourWheel()
        self.objects = SparseRegression(features + SCENE_CODES, labels, self.own.width)
        self.scene = SparseRegression(RANK + features, 1, self.shared.width)

    @property
    def error(self) -> Tensor:
        return self.own.errors(self.objects.error)

    @property
    def scene_error(self) -> Tensor:
        return self.shared.errors(self.scene.error)

    def forward(self, parts: Decomposition) -> tuple[Tensor, Tensor]:
        objects, scene = self._features(parts)
        return self.own.contract(self.objects(objects, parts.slots.label)), self.shared.contract(self.scene(scene))

    def fit(self, autoencoder: Autoencoder, parts: Decomposition, scenes: Scenes) -> None:
        """Nothing says which attribute is a position. Means over a scene need no matching, so they come first."""
        self.wheel.fit(parts.slots.colour[parts.slots.present])
        objects, scene = self._features(parts)
        self.scene.fit(scene, self.shared.expand(scenes.scene_values))

        listed = scenes.values.isfinite().flatten(1).any(1)
        scenes, objects, label = scenes[listed], objects[listed], parts.slots.label[listed]
        present, trusted = parts.slots.present[listed], parts.trusted[listed]
        wanted = self.own.expand(scenes.values)
        whole = present.sum(1) == scenes.count
        inputs, outputs, labels = _mean(objects, present), _mean(wanted, scenes.present), _mean(label, present)
        self.objects.fit(inputs[whole], outputs[whole], labels[whole])
        for _ in range(2):
            rows, slots, entries = self._match(self.objects(objects, label), label, present, wanted, scenes)
            rows, slots, entries = (index[trusted[rows, slots]] for index in (rows, slots, entries))
            self.objects.fit(objects[rows, slots], wanted[rows, entries], label[rows, slots])

    def _features(self, parts: Decomposition) -> tuple[Tensor, Tensor]:
        slots = parts.slots
        colours = [slots.colour, self.wheel(slots.colour), hsv(slots.colour)[..., :1]]
        own = torch.cat([parts.boxes, slots.radius, slots.shade, slots.code, *colours], -1)
        shared = parts.background[:, None, :SCENE_CODES].expand(-1, own.shape[1], -1)
        return torch.cat([own, shared], -1), torch.cat([parts.background, _mean(own, slots.present)], -1)

    def _match(self, read: Tensor, label: Tensor, present: Tensor, wanted: Tensor, scenes: Scenes) -> Tensor:
        """[3, N]: the scene, the slot and the annotated object of each match."""
        squares = ((read[:, :, None] - wanted[:, None]) / (2 * self.objects.error).clamp_min(1e-12)).square()
        other_label = (label.argmax(-1)[..., None] != scenes.labels[:, None]) & (scenes.labels[:, None] >= 0)
        costs = (MISMATCH * (other_label + (squares / (squares + MISMATCH)).nansum(-1))).cpu()
        matches = [
            (row, slot, entry)
            for row, (slots, entries) in enumerate(zip(present.sum(1).tolist(), scenes.count.tolist(), strict=True))
            for slot, entry in zip(*linear_sum_assignment(costs[row, :slots, :entries]), strict=True)
        ]
        return torch.tensor(matches, dtype=torch.int64, device=read.device).view(-1, 3).T


def _mean(columns: Tensor, present: Tensor) -> Tensor:
    """[S, K, N] -> [S, N], over the objects of each scene; NaN for a scene with none."""
    return torch.where(present[..., None], columns, 0).sum(1) / present.sum(1, keepdim=True)
