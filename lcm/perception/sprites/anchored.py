"""The readout from percepts to the user's own attributes, learnt from the few scenes that have them."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.perception.colours import ColourWheel, hsv
from lcm.perception.one_hot import OneHot
from lcm.perception.regression import SparseRegression
from lcm.perception.sprites.autoencoder import Autoencoder, Seen
from lcm.perception.sprites.background import RANK
from lcm.perception.sprites.slots import SHADE_CODE

_SCENE_CODES = 4  # Of the background's, those from which an object's attribute may be read.
_MISMATCH = 9.0  # The most that one attribute, or the label, can cost a match, in squared standard errors.


class AnchoredReadout(nn.Module):
    def __init__(self, found: Schema, code_size: int) -> None:
        super().__init__()
        self.coding, self.scene_coding = OneHot(found.attributes), OneHot(found.scene_attributes)
        kinds, features = max(1, len(found.labels)), 14 + code_size + SHADE_CODE
        self.wheel = ColourWheel()
        self.objects = SparseRegression(features + _SCENE_CODES, kinds, self.coding.width)
        self.scene = SparseRegression(RANK + features, 1, self.scene_coding.width)

    @property
    def error(self) -> Tensor:
        return self.coding.errors(self.objects.error)

    @property
    def scene_error(self) -> Tensor:
        return self.scene_coding.errors(self.scene.error)

    def forward(self, seen: Seen) -> tuple[Tensor, Tensor]:
        """Attributes [S, K, D] and scene attributes [S, G]."""
        objects, scene = self._features(seen)
        return (
            self.coding.contract(self.objects(objects, seen.percepts.kind)),
            self.scene_coding.contract(self.scene(scene, torch.ones_like(scene[:, :1]))),
        )

    def fit(self, autoencoder: Autoencoder, seen: Seen, scenes: Scenes) -> None:
        """Nothing says which attribute is a position. Means over a scene need no matching, so they come first."""
        percepts = seen.percepts
        self.wheel.fit(percepts.colour[percepts.present])
        objects, scene = self._features(seen)
        self.scene.fit(scene, torch.ones_like(scene[:, :1]), self.scene_coding.expand(scenes.scene_values))

        listed = scenes.values.isfinite().flatten(1).any(1)
        scenes, objects, kind = scenes[listed], objects[listed], percepts.kind[listed]
        present, trusted = percepts.present[listed], seen.trusted[listed]
        wanted = self.coding.expand(scenes.values)
        whole = present.sum(1) == scenes.count
        self.objects.fit(
            _mean(objects, present)[whole], _mean(kind, present)[whole], _mean(wanted, scenes.present)[whole]
        )
        for _ in range(2):
            rows, slots, entries = self._match(self.objects(objects, kind), kind, present, wanted, scenes)
            rows, slots, entries = (index[trusted[rows, slots]] for index in (rows, slots, entries))
            self.objects.fit(objects[rows, slots], kind[rows, slots], wanted[rows, entries])

    def _features(self, seen: Seen) -> tuple[Tensor, Tensor]:
        percepts = seen.percepts
        colours = [percepts.colour, self.wheel(percepts.colour), hsv(percepts.colour)[..., :1]]
        own = torch.cat([seen.boxes, percepts.radius, percepts.shade, percepts.code, *colours], -1)
        shared = seen.background[:, None, :_SCENE_CODES].expand(-1, own.shape[1], -1)
        return torch.cat([own, shared], -1), torch.cat([seen.background, _mean(own, percepts.present)], -1)

    def _match(self, read: Tensor, kind: Tensor, present: Tensor, wanted: Tensor, scenes: Scenes) -> Tensor:
        """[3, N]: the scene, the slot and the annotated object of each match."""
        squares = ((read[:, :, None] - wanted[:, None]) / (2 * self.objects.error).clamp_min(1e-12)).square()
        other_label = (kind.argmax(-1)[..., None] != scenes.labels[:, None]) & (scenes.labels[:, None] >= 0)
        costs = (_MISMATCH * (other_label + (squares / (squares + _MISMATCH)).nansum(-1))).cpu()
        matches = [
            (row, slot, entry)
            for row, (slots, entries) in enumerate(zip(present.sum(1).tolist(), scenes.count.tolist(), strict=True))
            for slot, entry in zip(*linear_sum_assignment(costs[row, :slots, :entries]), strict=True)
        ]
        return torch.tensor(matches, dtype=torch.int64, device=read.device).view(-1, 3).T


def _mean(columns: Tensor, present: Tensor) -> Tensor:
    """[S, K, N] -> [S, N], over the objects of each scene; NaN for a scene with none."""
    return torch.where(present[..., None], columns, 0).sum(1) / present.sum(1, keepdim=True)
