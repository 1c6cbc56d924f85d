"""From a batch's inference and truth to sums that add up over batches, in any order and in bounded memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lcm.data.schema import Schema
from lcm.inference import Inference, squared_errors
from lcm.metrics.attributes import Sample
from lcm.metrics.masks import best_overlap, fg_ari, match_boxes, match_objects, overlaps, resize_masks
from lcm.metrics.relations import Relations
from lcm.perception.regions.measurement import mask_boxes

Truth = Mapping[str, Any]
"""The contents of `KEY.truth.json`."""


@dataclass(frozen=True)
class Mean:
    total: float = 0.0
    count: int = 0

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        """The mean of the values that are not NaN."""
        numbers = np.asarray(values)
        return cls(float(np.nansum(numbers)), int((~np.isnan(numbers)).sum()))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.total + other.total, self.count + other.count)

    @property
    def value(self) -> float:
        return self.total / self.count if self.count else np.nan


@dataclass(frozen=True)
class Tally:
    scenes: int = 0
    nll: Mean = Mean()
    mse: Mean = Mean()
    fg_ari: Mean = Mean()
    mbo: Mean = Mean()
    relations: Relations = field(default_factory=Relations)
    attributes: Sample = field(default_factory=Sample)
    scene_attributes: Sample = field(default_factory=Sample)

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in vars(self).items()})


@torch.no_grad()
def measure(
    inference: Inference,
    found: Schema,
    truths: Sequence[Truth | None] = (),
    masks: Sequence[NDArray | None] = (),
    images: Tensor | None = None,
) -> Tally:
    """Tally a batch against whatever truth it has. `truths` and `masks` have an entry per scene, or none at all.

    Objects found in images are matched to the truth by mask overlap, at the true mask's size; without a true mask
    they are not compared. Given boxes are matched to those of the true masks. Other given objects are in the
    truth's order.
    """
    objects = inference.objects.to("cpu")
    scenes, counts = len(objects), objects.count.clamp_min(0).tolist()
    truths = list(truths) or [None] * scenes
    if inference.masks is None:
        tables = {}
        matches = {
            scene: {index: index for index in range(counts[scene])}
            for scene, truth in enumerate(truths)
            if truth is not None and len(truth.get("objects") or ()) == counts[scene]
        }
        for scene, mask in enumerate(masks):
            if inference.boxes is not None and mask is not None and mask.any():
                boxes = inference.boxes[scene, : counts[scene]].cpu().numpy()
                matches[scene] = match_boxes(mask_boxes(mask, int(mask.max())), boxes)
    else:
        found_masks = inference.masks.cpu().numpy()
        tables = {
            scene: overlaps(mask[None], resize_masks(found_masks[scene], *mask.shape)[None])[0]
            for scene, mask in enumerate(masks)
            if mask is not None
        }
        matches = {scene: match_objects(table) for scene, table in tables.items()}
    known = {scene: truth for scene, truth in enumerate(truths) if truth is not None}
    matches = {scene: pairs for scene, pairs in matches.items() if scene in known}
    identity, rows = objects.identity.numpy(), list(known)
    return Tally(
        scenes=scenes,
        nll=Mean(float(inference.nll.sum()), sum(counts)),
        mse=_squared_error(inference.reconstruction, images),
        fg_ari=Mean.of([fg_ari(table) for table in tables.values()]),
        mbo=Mean.of([best_overlap(table) for table in tables.values()]),
        relations=_relations(inference, known, matches),
        attributes=_attributes(identity, objects.values.numpy(), found, known, matches),
        scene_attributes=Sample.of(
            identity[rows],
            objects.scene_values.numpy()[rows],
            found.scene_attributes,
            [truth.get("scene") or {} for truth in known.values()],
        ),
    )


def _squared_error(reconstruction: Tensor | None, images: Tensor | None) -> Mean:
    if reconstruction is None or images is None:
        return Mean()
    return Mean(float(squared_errors(reconstruction, images).sum()), len(images))


def _relations(inference: Inference, truths: dict[int, Truth], matches: dict[int, dict[int, int]]) -> Relations:
    triples = inference.triples
    rows = torch.stack([triples.subject, triples.predicate, triples.object], -1).tolist()
    starts = np.searchsorted(triples.scene.cpu().numpy(), np.arange(len(inference.objects) + 1))
    probabilities = inference.pair_probabilities.double().cpu().numpy()
    relations = Relations()
    for scene, pairs in matches.items():
        if (true := truths[scene].get("relations")) is not None:
            relations.count(rows[starts[scene] : starts[scene + 1]], probabilities[scene], true, pairs)
    return relations


def _attributes(
    identity: NDArray, values: NDArray, found: Schema, truths: dict[int, Truth], matches: dict[int, dict[int, int]]
) -> Sample:
    scenes, slots, true = [], [], []
    for scene, pairs in matches.items():
        listed = truths[scene].get("objects") or ()
        for slot, index in pairs.items():
            if index < len(listed):
                scenes.append(scene)
                slots.append(slot)
                true.append(listed[index].get("attributes") or {})
    return Sample.of(identity[scenes], values[scenes, slots], found.attributes, true)
