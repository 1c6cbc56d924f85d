"""Chunks laid out on the axes of a schema, from which any rows can be taken quickly."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from lcm.data.frames.cells import category_places
from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.data.splits import Places
from lcm.errors import InputError
from lcm.perception.regions.measurement import FIELDS
from pipelines.data.chunk import Chunk, Column
from pipelines.data.quoted import read_numbers
from pipelines.shards.problems import Damage


class Table:
    """Objects are stored without padding, and images stay where they are, which is usually the object store.

    A label that the schema lacks becomes −1, and such a word NaN. Attributes that it lacks are left out.
    """

    def __init__(self, chunks: Sequence[Chunk], schema: Schema, slots: int) -> None:
        listed = schema.supervision != "none"
        self._slots = np.arange(slots if listed else 0)
        self._image_size = schema.image_size
        self._images = [chunk.images for chunk in chunks if chunk.images is not None]
        lengths = np.array([len(chunk) for chunk in chunks], np.int64)
        self._chunk_starts = np.cumsum(lengths) - lengths
        self.places = Places.concatenate(chunk.places for chunk in chunks)
        count = np.concatenate([np.empty(0, np.int64), *(chunk.count for chunk in chunks)])
        self._count = count if listed else np.full_like(count, -1)
        self._starts = np.cumsum(count.clip(0)) - count.clip(0)

        objects = int(count.clip(0).sum())
        self._values = np.full((objects + 1, len(schema.attributes)), np.nan)  # The last row is the padding.
        self._labels = np.full(objects + 1, -1, np.int64)
        self._scene_values = np.full((len(count), len(schema.scene_attributes)), np.nan)
        self._regions = None
        if schema.supervision == "regions":
            measured = [chunk.regions for chunk in chunks if chunk.regions is not None]
            self._regions = np.concatenate([*measured, np.full((1, FIELDS), np.nan)])
        names = [each.name for each in (*schema.attributes, *schema.scene_attributes)]
        self._regime = np.full(len(count), -1) if schema.regimes else None
        self._intervened = np.zeros((objects + 1, len(names)), np.bool_) if schema.interventions else None
        first = 0
        for chunk, start in zip(chunks, self._chunk_starts, strict=True):
            rows = slice(first, first := first + len(chunk.labels.values))
            self._labels[rows] = np.nan_to_num(_recode(chunk.labels, schema.labels), nan=-1)
            _fill(self._values[rows], chunk.attributes, schema.attributes, chunk.shard)
            scene_rows = self._scene_values[start : start + len(chunk)]
            _fill(scene_rows, chunk.scene_attributes, schema.scene_attributes, chunk.shard)
            if self._regime is not None and chunk.regimes is not None:
                codes = np.nan_to_num(_recode(chunk.regimes, schema.regimes), nan=len(schema.regimes))
                self._regime[start : start + len(chunk)] = np.where(np.isnan(chunk.regimes.values), -1, codes)
            for at, name in enumerate(names):
                if self._intervened is not None and name in chunk.intervened:
                    self._intervened[rows][chunk.intervened[name], at] = True

    def take(self, rows: NDArray[np.int64]) -> Scenes:
        count = self._count[rows]
        objects = np.where(self._slots < count[:, None], self._starts[rows, None] + self._slots, -1)
        return Scenes(
            **{name: torch.from_numpy(column[rows]) for name, column in self.places._asdict().items()},
            count=torch.from_numpy(count),
            labels=torch.from_numpy(self._labels.take(objects)),
            values=torch.from_numpy(self._values.take(objects, axis=0)),
            scene_values=torch.from_numpy(self._scene_values.take(rows, axis=0)),
            images=torch.from_numpy(self._take_images(rows, self._image_size)) if self._image_size else None,
            regions=None if self._regions is None else torch.from_numpy(self._regions.take(objects, axis=0)),
            regime=None if self._regime is None else torch.from_numpy(self._regime[rows]),
            intervened=None if self._intervened is None else torch.from_numpy(self._intervened.take(objects, axis=0)),
        )

    def _take_images(self, rows: NDArray[np.int64], size: tuple[int, int]) -> NDArray[np.uint8]:
        images = np.empty((len(rows), *size, 3), np.uint8)
        chunks = np.searchsorted(self._chunk_starts, rows, side="right") - 1
        for at, (chunk, row) in enumerate(
            zip(chunks.tolist(), (rows - self._chunk_starts[chunks]).tolist(), strict=True)
        ):
            images[at] = self._images[chunk][row]
        return images


def _fill(target: NDArray[np.float64], columns: dict[str, Column], axes: Sequence[Attribute], shard: str) -> None:
    for at, attribute in enumerate(axes):
        if column := columns.get(attribute.name):
            if attribute.categories and not column.categories:
                raise InputError(f"{shard}: {attribute.name!r} holds numbers here, but the model knows it as words")
            if attribute.categories:
                target[:, at] = _recode(column, attribute.categories)
            else:
                target[:, at] = _as_numbers(attribute.name, column, shard) if column.categories else column.values


def _as_numbers(name: str, column: Column, shard: str) -> NDArray[np.float64]:
    try:
        numbers = read_numbers(name, column.categories).values
    except Damage as damage:
        raise InputError(f"{shard}: {name!r} holds words here, but the model knows it as numbers: {damage}") from None
    return np.append(numbers, np.nan)[np.nan_to_num(column.values, nan=-1).astype(np.int64)]


def _recode(column: Column, words: Sequence[str]) -> NDArray[np.float64]:
    codes = np.array([*category_places(column.categories, words), None], np.float64)
    return codes[np.nan_to_num(column.values, nan=-1).astype(np.int64)]
