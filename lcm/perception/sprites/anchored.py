"""The readout from slots to the user's own attributes, learnt from the few scenes that have them."""

from copy import deepcopy
from dataclasses import replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.perception import annotations, scores
from lcm.perception.colours import ColourWheel, hsv
from lcm.perception.interfaces import Readout
from lcm.perception.one_hot import OneHot
from lcm.perception.regression import SparseRegression
from lcm.perception.sprites.autoencoder import Autoencoder
from lcm.perception.sprites.background import RANK
from lcm.perception.sprites.slots import SHADE_CODE, Decomposition
from lcm.perception.sprites.thresholds import FOLDS, LEVEL_REPEATS, MISMATCH, MOST_LEVELS, SCENE_CODES


class AnchoredReadout(Readout[Decomposition]):
    """Sparse regressions on each slot's box, latents and colour, fitted in turn with a Hungarian matching."""

    levels: Tensor  # [D + G, MOST_LEVELS]: the values of each number that takes only a few; padded with NaN

    def __init__(self, found: Schema, code_size: int) -> None:
        super().__init__()
        self.found = found
        self.own, self.shared = OneHot(found.attributes), OneHot(found.scene_attributes)
        labels, features = max(1, len(found.labels)), 14 + code_size + SHADE_CODE
        self.wheel = ColourWheel()
        self.objects = SparseRegression(features + SCENE_CODES, labels, self.own.width)
        self.scene = SparseRegression(RANK + features, 1, self.shared.width)
        size = len(found.attributes) + len(found.scene_attributes)
        self.register_buffer("levels", torch.full((size, MOST_LEVELS), torch.nan, dtype=torch.float64))

    def forward(self, parts: Decomposition) -> tuple[Tensor, Tensor]:
        objects, scene = self._features(parts)
        own, shared = (
            self.own.contract(self.objects(objects, parts.slots.label)),
            self.shared.contract(self.scene(scene)),
        )
        return _rounded(own, self.levels[: own.shape[2]]), _rounded(shared, self.levels[own.shape[2] :])

    def fit(self, autoencoder: Autoencoder, parts: Decomposition, scenes: Scenes) -> None:
        """Nothing says which attribute is a position. Means over a scene need no matching, so they come first."""
        self.wheel.fit(parts.slots.colour[parts.slots.present])
        for row, column in zip(self.levels, (*scenes.values.flatten(0, 1).T, *scenes.scene_values.T), strict=True):
            known = column[column.isfinite()]
            if len(levels := known.unique()) <= min(MOST_LEVELS, len(known) / LEVEL_REPEATS):
                row[: len(levels)] = levels
        objects, scene = self._features(parts)
        self.scene.fit(scene, self.shared.expand(scenes.scene_values), robust=self.shared.numeric)

        label, present, wanted = parts.slots.label, parts.slots.present, self.own.expand(scenes.values)
        whole = (present.sum(1) == scenes.count) & scenes.values.isfinite().flatten(1).any(1)
        inputs, outputs, labels = _mean(objects, present), _mean(wanted, scenes.present), _mean(label, present)
        self.objects.fit(inputs[whole], outputs[whole], labels[whole], self.own.numeric)
        for _ in range(2):
            rows, slots, entries = self._match(objects, parts, scenes)
            rows, slots, entries = (index[parts.trusted[rows, slots]] for index in (rows, slots, entries))
            self.objects.fit(objects[rows, slots], wanted[rows, entries], label[rows, slots], self.own.numeric)

    def score(self, autoencoder: Autoencoder, parts: Decomposition, scenes: Scenes) -> Tensor:
        """[2, D + G]: `scores.skill`, cross-validated over the scenes. Objects that are not trusted count too."""
        scenes = annotations.in_blocks(scenes, self.found)
        objects, scene = self._features(parts)
        rows, slots, entries = self._match(objects, parts, scenes)
        cluster, own = scores.clusters(scenes), scenes.values[rows, entries]
        inputs = objects[rows, slots], parts.slots.label[rows, slots], parts.trusted[rows, slots]
        every = torch.ones_like(scenes.count, dtype=torch.bool)
        skill, error = _cross_validated(self.objects, self.own, *inputs, own, cluster[rows])
        chance = self._chance(objects, parts, scenes)
        shared = _cross_validated(self.scene, self.shared, scene, every[:, None], every, scenes.scene_values, cluster)
        return torch.cat([torch.stack([1 - (1 - skill) / chance, error / chance]), shared], 1)

    def _chance(self, features: Tensor, parts: Decomposition, scenes: Scenes) -> Tensor:
        """[D]: the share of the baseline's error that is left when an attribute's annotations are other scenes'.

        It is under 1 where the attribute itself decides the matching, which pairs any readings with near values.
        """
        read = self.own.contract(self.objects(features, parts.slots.label))
        shares = read.new_ones(read.shape[2])
        for index in range(len(shares)):
            values = scenes.values.clone()
            column, known = values[..., index], values[..., index].isfinite()
            column[known] = column[known].roll(int(known.sum()) // 2)
            rows, slots, entries = self._match(features, parts, replace(scenes, values=values))
            terms = scores.attribute_terms(read[rows, slots], values[rows, entries], self.own.attributes)
            shares[index] = terms[0, :, index].sum() / terms[1, :, index].sum()
        return torch.where((shares > 0) & (shares < 1), shares, 1)

    def _features(self, parts: Decomposition) -> tuple[Tensor, Tensor]:
        slots = parts.slots
        colours = [slots.colour, self.wheel(slots.colour), hsv(slots.colour)[..., :1]]
        own = torch.cat([parts.boxes, slots.radius, slots.shade, slots.code, *colours], -1)
        shared = parts.background[:, None, :SCENE_CODES].expand(-1, own.shape[1], -1)
        return torch.cat([own, shared], -1), torch.cat([parts.background, _mean(own, slots.present)], -1)

    def _match(self, features: Tensor, parts: Decomposition, scenes: Scenes) -> Tensor:
        """[3, N]: the scene, the slot and the annotated object of each match, under Geman-McClure costs."""
        read, wanted = self.objects(features, parts.slots.label), self.own.expand(scenes.values)
        squares = ((read[:, :, None] - wanted[:, None]) / (2 * self.objects.error).clamp_min(1e-12)).square()
        other = (parts.slots.label.argmax(-1)[..., None] != scenes.labels[:, None]) & (scenes.labels[:, None] >= 0)
        costs = (MISMATCH * (other + (squares / (squares + MISMATCH)).nansum(-1))).cpu()
        listed = scenes.count * scenes.values.isfinite().flatten(1).any(1)
        matches = [
            (row, slot, entry)
            for row, (slots, entries) in enumerate(torch.stack([parts.slots.present.sum(1), listed], 1).tolist())
            for slot, entry in zip(*linear_sum_assignment(costs[row, :slots, :entries]), strict=True)
        ]
        return torch.tensor(matches, dtype=torch.int64, device=read.device).view(-1, 3).T


def _cross_validated(
    fitted: SparseRegression,
    axes: OneHot,
    inputs: Tensor,
    label: Tensor,
    trusted: Tensor,
    true: Tensor,
    cluster: Tensor,
) -> Tensor:
    """[2, attributes]: the skill of regressions like `fitted`, each on the rows of the fold that it was not given."""
    regression, wanted, read = deepcopy(fitted), axes.expand(true), torch.zeros_like(true)
    fold = cluster.unique(return_inverse=True)[1] % FOLDS
    for held in (fold == index for index in range(FOLDS)):
        regression.fit(inputs[trusted & ~held], wanted[trusted & ~held], label[trusted & ~held], axes.numeric)
        read[held] = axes.contract(regression(inputs[held], label[held])).to(read)
    skill = scores.skill(scores.attribute_terms(read, true, axes.attributes), cluster)
    return skill.masked_fill(true.isnan().all(0), 0)


def _rounded(values: Tensor, levels: Tensor) -> Tensor:
    """[..., D], each at the nearest of its `levels` [D, most], if it has any."""
    gaps = (values[..., None] - levels).abs().nan_to_num(torch.inf)
    nearest = levels.expand_as(gaps).take_along_dim(gaps.argmin(-1, keepdim=True), -1)[..., 0]
    return torch.where(nearest.isnan(), values, nearest)


def _mean(columns: Tensor, present: Tensor) -> Tensor:
    """[S, K, N] -> [S, N], over the objects of each scene; NaN for a scene with none."""
    return torch.where(present[..., None], columns, 0).sum(1) / present.sum(1, keepdim=True)
