"""A world's scenes as tensors, with no shards and no Ray."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.worlds.world import World

Truth = dict[str, Any]


class Drawing(NamedTuple):
    scenes: Scenes
    schema: Schema
    truths: list[Truth]


def draw(world: World, count: int, seed: int, schema: Schema | None = None) -> Drawing:
    """The attributes of `count` scenes, on the axes of `schema` if it is given."""
    generator = np.random.default_rng([seed, 99])
    truths = [world.draw(generator, world.splits[0]).truth for _ in range(count)]
    schema = schema or schema_of(truths)
    return Drawing(scenes_of(truths, schema, seed), schema, truths)


def schema_of(truths: Sequence[Truth]) -> Schema:
    objects = [each for truth in truths for each in truth["objects"]]
    return Schema(
        supervision="attributes",
        attributes=_attributes([each["attributes"] for each in objects]),
        scene_attributes=_attributes([truth["scene"] for truth in truths]),
        labels=tuple(sorted({each["label"] for each in objects})),
        max_objects=max(len(truth["objects"]) for truth in truths),
    )


def scenes_of(truths: Sequence[Truth], schema: Schema, seed: int = 0) -> Scenes:
    counts = [len(truth["objects"]) for truth in truths]
    labels = np.full((len(truths), max(schema.max_objects, *counts)), -1)
    values = np.full((*labels.shape, len(schema.attributes)), np.nan)
    for scene, truth in enumerate(truths):
        for slot, each in enumerate(truth["objects"]):
            labels[scene, slot] = schema.labels.index(each["label"])
            values[scene, slot] = _row(each["attributes"], schema.attributes)
    return Scenes(
        identity=torch.randint(2**62, (len(truths),), generator=torch.Generator().manual_seed(seed)),
        count=torch.tensor(counts),
        labels=torch.from_numpy(labels),
        values=torch.from_numpy(values),
        scene_values=torch.tensor(
            [_row(each["scene"], schema.scene_attributes) for each in truths], dtype=torch.float64
        ),
    )


def _attributes(records: Sequence[Mapping[str, Any]]) -> tuple[Attribute, ...]:
    return tuple(
        Attribute(
            name=name, categories=tuple(sorted({each[name] for each in records if isinstance(each.get(name), str)}))
        )
        for name in sorted({name for each in records for name in each})
    )


def _row(record: Mapping[str, Any], attributes: Sequence[Attribute]) -> list[float]:
    return [
        each.categories.index(record[each.name])
        if each.categories and each.name in record
        else record.get(each.name, np.nan)
        for each in attributes
    ]
