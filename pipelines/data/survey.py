"""What a data set holds, added up chunk by chunk, and the schema that follows."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lcm.data.schema import Attribute, Schema, Supervision
from lcm.data.splits import PARTS, Part, Places, Split
from lcm.errors import InputError
from pipelines.data.chunk import Chunk, Column
from pipelines.shards.images import Size
from pipelines.shards.limits import Limits

Requested = Supervision | Literal["auto"]

_SIDE_STEP = 4
_UNLISTED_SHARE = 0.1  # Of images, as where those without objects have no JSON. More are unannotated data.


class Names:
    """The attributes of objects, or of scenes."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._first_shard: dict[str, str] = {}
        self.categories: dict[str, set[str]] = {}
        self.values: Counter[str] = Counter()

    def add(self, columns: dict[str, Column], shard: str) -> None:
        for name, column in columns.items():
            first = self._first_shard.setdefault(name, shard)
            if name in self.categories and bool(self.categories[name]) != bool(column.categories):
                here, there = ("words", "numbers") if column.categories else ("numbers", "words")
                raise InputError(f"{shard}: {name!r} holds {here} here, but {there} in {first}")
            self.categories.setdefault(name, set()).update(column.categories)
            self.values[name] += int(np.count_nonzero(~np.isnan(column.values)))
            if len(self.categories[name]) > self._limits.max_words:
                raise InputError(
                    f"{shard}: {name!r} has more different words than data.max_words = {self._limits.max_words}, "
                    f"such as {column.categories[0]!r:.40}; write numbers without quotes, and leave out ids"
                )
        if len(self.categories) > self._limits.max_attributes:
            raise InputError(f"{shard}: more attribute names than data.max_attributes = {self._limits.max_attributes}")

    @property
    def attributes(self) -> tuple[Attribute, ...]:
        return tuple(
            Attribute(name=name, categories=tuple(sorted(words))) for name, words in sorted(self.categories.items())
        )


class Survey:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._ungrouped: list[NDArray[np.int64]] = []  # Of each chunk: the counts by part,
        self._grouped: list[Places] = []  # and the scenes whose part depends on the other chunks.
        self.scenes = self.objects = self.most_objects = self.pictured = self.annotated = 0
        self.occupied = self.unlisted = self.regional = 0
        self.labels: Counter[str] = Counter()
        self.sizes: Counter[Size] = Counter()
        self.ignored: Counter[str] = Counter()
        self.of_objects, self.of_scenes = Names(limits), Names(limits)

    @cached_property
    def split(self) -> Split:
        """Once every chunk is added."""
        return Split.of(Places.concatenate(self._grouped), sum(self._ungrouped))

    @cached_property
    def chunk_counts(self) -> list[tuple[int, ...]]:
        """For each chunk in the order of adding, its scenes in each of `PARTS`."""
        pairs = zip(self._ungrouped, self._grouped, strict=True)
        return [tuple((counts + self.split.counts(places)).tolist()) for counts, places in pairs]

    @property
    def counts(self) -> dict[Part, int]:
        return {part: sum(counts[at] for counts in self.chunk_counts) for at, part in enumerate(PARTS)}

    @property
    def lacks_regions(self) -> bool:
        """Whether some scenes have objects, or may have, and neither boxes nor given masks."""
        unknown = self.occupied + self.unlisted - self.regional
        return self.regional < self.occupied or unknown > _UNLISTED_SHARE * self.scenes

    def add(self, chunk: Chunk) -> None:
        self._ungrouped.append(Split().counts(chunk.places.take(chunk.places.group < 0)))
        self._grouped.append(chunk.places.take(chunk.places.group >= 0))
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
        codes, words = chunk.labels
        self.labels.update(dict(zip(words, np.bincount(codes[~np.isnan(codes)].astype(int)).tolist(), strict=True)))
        if len(self.labels) > self._limits.max_words:
            raise InputError(f"{chunk.shard}: more different labels than data.max_words = {self._limits.max_words}")
        self.of_objects.add(chunk.attributes, chunk.shard)
        self.of_scenes.add(chunk.scene_attributes, chunk.shard)

    def schema(self, requested: Requested, image_size: Size | None, where: str) -> Schema:
        mode = self._offered(image_size) if requested == "auto" else requested
        if lack := self._lack(mode):
            raise InputError(f"{where}: {lack}")
        valued, listed = mode in ("attributes", "regions", "anchored"), mode != "none"
        return Schema(
            supervision=mode,
            attributes=self.of_objects.attributes if valued else (),
            scene_attributes=self.of_scenes.attributes if valued else (),
            labels=tuple(sorted(self.labels)) if listed else (),
            max_objects=self.most_objects if listed else 0,
            image_size=None if mode == "attributes" else image_size,
            split=self.split,
        )

    def _offered(self, image_size: Size | None) -> Supervision:
        if not self.pictured:
            return "attributes"
        if image_size is None:
            return "regions"
        return "anchored" if self.annotated else "labels" if self.labels else "none"

    def _lack(self, mode: Supervision) -> str | None:
        if not self.scenes:
            others = ", ".join(f".{ending}" for ending, _ in self.ignored.most_common(5))
            return "no scenes: a scene is KEY.png, .jpg or .webp, KEY.json, or both" + (others and f"; found {others}")
        if mode in ("attributes", "anchored") and not self.annotated:
            return f"the supervision mode `{mode}` needs objects with `attributes` in KEY.json, and there are none"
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
