"""A table's objects as tensors: the same that its shards give after `lcm import table`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from lcm.data.frames.cells import category_places
from lcm.data.frames.sheet import MAX_CATEGORIES, Column, is_text
from lcm.data.frames.table import ObjectTable
from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.data.splits import Places, Split, group_identities, identities
from lcm.errors import InputError


def to_scenes(table: ObjectTable, schema: Schema | None = None) -> tuple[Scenes, Schema]:
    """The scenes on the axes of `schema`, with which the table was read, or else on the table's own.

    Slot k of scene s holds the input's row `table.rows[table.starts[s] + k]`. A label or a category that the schema
    lacks is missing, and so is an attribute that the table lacks.
    """
    count, objects = np.diff(table.starts), len(table.rows)
    labels = pa.nulls(objects, pa.string()) if table.labels is None else table.labels
    regimes = pa.nulls(len(table), pa.string()) if table.regimes is None else table.regimes
    places = Places(
        identities(table.keys),
        group_identities(table.groups or [None] * len(table)),
        np.full(len(table), np.nan) if table.times is None else table.times,
        np.arange(len(table)),
    )
    schema = schema or Schema(
        supervision="attributes",
        attributes=_attributes(table.attributes),
        scene_attributes=_attributes(table.scene_attributes),
        labels=_categories("label", labels),
        max_objects=int(count.max()),
        split=Split.of(places),
        regimes=_categories("regime", regimes),
        interventions=bool(table.intervened),
    )
    present = np.arange(max(schema.max_objects, int(count.max()))) < count[:, None]
    padded_labels = np.full(present.shape, -1)
    padded_labels[present] = np.nan_to_num(_codes(labels, schema.labels), nan=-1)
    values = np.full((*present.shape, len(schema.attributes)), np.nan)
    values[present] = _matrix(table.attributes, schema.attributes, objects)
    axes = (*schema.attributes, *schema.scene_attributes)
    intervened = np.zeros((*present.shape, len(axes)), np.bool_)
    for at, attribute in enumerate(axes):
        intervened[present, at] = table.intervened.get(attribute.name, False)
    regime = np.where(regimes.is_valid(), np.nan_to_num(_codes(regimes, schema.regimes), nan=len(schema.regimes)), -1)
    scenes = Scenes(
        **{name: torch.tensor(column) for name, column in places._asdict().items()},
        count=torch.from_numpy(count),
        labels=torch.from_numpy(padded_labels),
        values=torch.from_numpy(values),
        scene_values=torch.from_numpy(_matrix(table.scene_attributes, schema.scene_attributes, len(count))),
        regime=torch.from_numpy(regime).long() if schema.regimes else None,
        intervened=torch.from_numpy(intervened) if table.intervened else None,
    )
    return scenes, schema


def _attributes(columns: dict[str, Column]) -> tuple[Attribute, ...]:
    return tuple(
        Attribute(name=name, categories=_categories(name, column) if is_text(column) else ())
        for name, column in columns.items()
    )


def _categories(name: str, column: Column) -> tuple[str, ...]:
    categories = pc.unique(column.drop_null())
    if len(categories) > MAX_CATEGORIES:
        raise InputError(f"{name!r} has {len(categories):,} categories; the limit is {MAX_CATEGORIES:,}")
    return tuple(sorted(categories.to_pylist()))


def _codes(column: Column, categories: Sequence[str]) -> NDArray[np.float64]:
    """[N] Each cell's index in `categories`, in whatever spelling, or NaN."""
    coded = column.dictionary_encode()
    found = category_places(coded.dictionary.to_pylist(), categories)
    return pa.array(found, pa.float64()).take(coded.indices).to_numpy(zero_copy_only=False)


def _matrix(columns: dict[str, Column], axes: Sequence[Attribute], rows: int) -> NDArray[np.float64]:
    matrix = np.full((rows, len(axes)), np.nan)
    for at, attribute in enumerate(axes):
        if (column := columns.get(attribute.name)) is not None:
            numbers = _codes(column, attribute.categories) if attribute.categories else column
            matrix[:, at] = np.asarray(numbers, np.float64)
    return matrix
