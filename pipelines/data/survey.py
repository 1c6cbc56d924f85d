"""What a data set holds, added up chunk by chunk, and the schema that follows."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lcm.data.schema import Schema, Supervision
from lcm.data.splits import PARTS, Part, Places, Split
from lcm.errors import InputError
from pipelines.data.attributes import Names
from pipelines.data.chunk import Chunk, unknown_target
from pipelines.data.settings import DataSettings
from pipelines.shards.images import Size

Requested = Supervision | Literal["auto"]

_SIDE_STEP = 4
_UNLISTED_SHARE = 0.1  # Of images, as where those without objects have no JSON. More are unannotated data.


class _Parts:
    """Scenes by part, before the split is known: counts of those without a group, and the places of the others."""

    def __init__(self) -> None:
        self.ungrouped: list[NDArray[np.int64]] = []
        self.grouped: list[Places] = []

    def add(self, places: Places) -> None:
        self.ungrouped.append(Split().counts(places.take(places.group < 0)))
        self.grouped.append(places.take(places.group >= 0))

    def counts(self, split: Split) -> list[tuple[int, ...]]:
        """For each call of `add`, its scenes in each of `PARTS`."""
        pairs = zip(self.ungrouped, self.grouped, strict=True)
        return [tuple((counts + split.counts(places)).tolist()) for counts, places in pairs]


class Survey:
    def __init__(self, limits: DataSettings) -> None:
        self._limits = limits
        self._all, self._occupied = _Parts(), _Parts()
        self.scenes = self.objects = self.most_objects = self.pictured = self.annotated = 0
        self.occupied = self.unlisted = self.regional = 0
        self.labels: Counter[str] = Counter()
        self.regimes: Counter[str] = Counter()
        self._targets: dict[str, str] = {}  # The names in `intervened`, and a shard with each.
        self.sizes: Counter[Size] = Counter()
        self.ignored: Counter[str] = Counter()
        self.of_objects, self.of_scenes = Names(limits), Names(limits)

    @cached_property
    def split(self) -> Split:
        """Once every chunk is added."""
        return Split.of(Places.concatenate(self._all.grouped), sum(self._all.ungrouped))

    @cached_property
    def chunk_counts(self) -> list[tuple[int, ...]]:
        """For each chunk in the order of adding, its scenes in each of `PARTS`."""
        return self._all.counts(self.split)

    @property
    def trainable(self) -> int:
        """Training scenes that hold objects, or may."""
        return sum(counts[PARTS.index("train")] for counts in self._occupied.counts(self.split))

    @property
    def left_out(self) -> dict[str, str]:
        """The names among the attributes that are none, and why."""
        return self.of_scenes.left_out | self.of_objects.left_out

    @property
    def counts(self) -> dict[Part, int]:
        return {part: sum(counts[at] for counts in self.chunk_counts) for at, part in enumerate(PARTS)}

    @property
    def lacks_regions(self) -> bool:
        """Whether some scenes have objects, or may have, and neither boxes nor given masks."""
        unknown = self.occupied + self.unlisted - self.regional
        return self.regional < self.occupied or unknown > _UNLISTED_SHARE * self.scenes

    def add(self, chunk: Chunk, verbatim: bool) -> None:
        self._all.add(chunk.places)
        self._occupied.add(chunk.places.take(chunk.count != 0))
        self.scenes += len(chunk)
        self.objects += len(chunk.labels.values)
        self.most_objects = int(chunk.count.max(initial=self.most_objects))
        self.occupied += int(np.count_nonzero(chunk.count > 0))
        self.unlisted += int(np.count_nonzero(chunk.count < 0))
        self.regional += chunk.regional
        self.pictured += chunk.pictured
        self.annotated += chunk.annotated
        self.sizes.update(size for size in chunk.sizes if size)
        self.ignored += chunk.ignored
        for what, counts, column in (("labels", self.labels, chunk.labels), ("regimes", self.regimes, chunk.regimes)):
            if column is not None:
                codes = column.values[~np.isnan(column.values)].astype(int)
                counts.update(dict(zip(column.categories, np.bincount(codes).tolist(), strict=True)))
            if len(counts) > self._limits.max_words:
                raise InputError(f"{chunk.shard}: more different {what} than data.max_words = {self._limits.max_words}")
        self._targets = dict.fromkeys(chunk.intervened, chunk.shard) | self._targets
        owners = chunk.places.take(np.repeat(np.arange(len(chunk)), chunk.count.clip(0)))
        self.of_objects.add(chunk.attributes, owners, chunk.shard, verbatim)
        self.of_scenes.add(chunk.scene_attributes, chunk.places, chunk.shard, verbatim)

    def schema(self, requested: Requested, image_size: Size | None, where: str) -> Schema:
        mode = self._offered(image_size) if requested == "auto" else requested
        if lack := self._lack(mode):
            raise InputError(f"{where}: {lack}")
        valued, listed = mode in ("attributes", "regions", "anchored"), mode != "none"
        interventions = valued and self._valued and bool(self._targets)
        known = {*self.of_objects.values, *self.of_scenes.values}
        if interventions and (unknown := self._targets.keys() - known):
            raise unknown_target(self._targets[min(unknown)], min(unknown), known)
        return Schema(
            supervision=mode,
            attributes=self.of_objects.attributes if valued else (),
            scene_attributes=self.of_scenes.attributes if valued else (),
            labels=tuple(sorted(self.labels)) if listed else (),
            max_objects=self.most_objects if listed else 0,
            image_size=None if mode == "attributes" else image_size,
            split=self.split,
            left_out=tuple(self.left_out.items()) if valued else (),
            regimes=tuple(sorted(self.regimes)),
            interventions=interventions,
        )

    @property
    def _valued(self) -> bool:
        return bool(self.of_objects.values.keys() - self.of_objects.left_out)

    def _offered(self, image_size: Size | None) -> Supervision:
        if not self.pictured:
            return "attributes"
        if image_size is None:
            return "regions"
        return "anchored" if self._valued else "labels" if self.labels else "none"

    def _lack(self, mode: Supervision) -> str | None:
        if not self.scenes:
            others = ", ".join(f".{ending}" for ending, _ in self.ignored.most_common(5))
            return "no scenes: a scene is KEY.png, .jpg or .webp, KEY.json, or both" + (others and f"; found {others}")
        if mode in ("attributes", "anchored") and not self._valued:
            aside = "".join(f"; {name!r} holds {why}" for name, why in self.of_objects.left_out.items())
            return f"the supervision mode `{mode}` needs objects with `attributes` in KEY.json; there are none{aside}"
        if mode == "attributes" and self.pictured and 2 * self.annotated < self.occupied:
            return (
                f"the supervision mode `attributes` needs the attributes of every object, but only {self.annotated:,} "
                f"of {self.scenes:,} scenes have any; use `anchored`"
            )
        if mode == "regions" and not self.regional:
            return "the supervision mode `regions` needs objects with a `box`, or KEY.instances.png, and there are none"
        if mode == "labels" and not self.labels:
            return "the supervision mode `labels` needs objects with a `label` in KEY.json, and there are none"
        return None


def model_size(sizes: Counter[Size], long_side: int) -> Size:
    """The size at the median aspect, with each side rounded to a multiple of 4. Square if no image is known."""
    aspects = sorted((height / width, count) for (height, width), count in sizes.items()) or [(1.0, 1)]
    below = np.cumsum([count for _, count in aspects])
    aspect = aspects[int(np.searchsorted(below, below[-1] / 2))][0]
    height, width = (max(round(long_side * min(side, 1) / _SIDE_STEP), 2) * _SIDE_STEP for side in (aspect, 1 / aspect))
    return height, width
