"""The training runs with which a GPU is checked. Between them they reach every encoder and every form of mechanism."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.drawing import draw, scenes_of, schema_of
from benchmarks.perception import stage
from lcm.data.schema import Schema, Supervision
from lcm.data.sources import MemorySource
from lcm.graph import Graph
from lcm.perception.regions.measurement import FIELDS, measure
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.catalogue import make_world
from lcm.worlds.tabletop import Tabletop
from lcm.worlds.wild import wild_world
from lcm.worlds.world import World

HELD_OUT = 500


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    schema: Schema
    source: MemorySource
    truth: Graph | None = None  # if the model's attributes are the world's

    def trainer(self, device: torch.device | str, **options: Any) -> Trainer:
        return Trainer(self.recipe, self.schema, self.source, device=device, **options)


def from_attributes(world: World, count: int) -> Job:
    scenes, schema, _ = draw(world, count + HELD_OUT, 0)
    return Job(Recipe(), schema, MemorySource(scenes, HELD_OUT), world.graph)


def from_pixels(supervision: Supervision, count: int, steps: int, batch: int) -> Job:
    given = stage.Stage.of(Tabletop(), supervision, scenes=count + HELD_OUT)
    recipe = Recipe(perception={"steps": steps, "batch_size": batch}, structure={"joint_steps": steps // 20})
    truth = Tabletop.graph if supervision == "anchored" else None
    return Job(recipe, given.schema, MemorySource(given.source.train, HELD_OUT), truth)


def from_regions(count: int) -> Job:
    drawn = stage.draw(Tabletop(), "train", count + HELD_OUT, 0)
    truths = [each.truth for each in drawn]
    schema = schema_of(truths).model_copy(update={"supervision": "regions", "attributes": (), "scene_attributes": ()})
    regions = np.full((len(drawn), schema.max_objects, FIELDS), np.nan)
    for row, scene in zip(regions, drawn, strict=True):
        objects = len(scene.truth["objects"])
        row[:objects] = measure(scene.image, np.full((objects, 4), np.nan), scene.mask)
    scenes = replace(scenes_of(truths, schema), regions=torch.from_numpy(regions))
    return Job(Recipe(), schema, MemorySource(scenes, HELD_OUT))


def wide_table() -> Job:
    """200 attributes in 10,000 rows."""
    return from_attributes(wild_world(5000, attributes=200, objects=(1, 1), hidden=()), 10_000)


JOBS: dict[str, Callable[[], Job]] = {
    "tabletop": partial(from_attributes, Tabletop(), 5000),
    "wild": partial(from_attributes, make_world("wild", 5002), 2500),
    "confounded": partial(from_attributes, make_world("confounded", 5001), 1500),
    "regions": partial(from_regions, 1500),
    "labels": partial(from_pixels, "labels", 1000, 600, 64),
    "anchored": partial(from_pixels, "anchored", 10_000, 4000, 256),
}
"""`anchored` has the steps and the batch of the preset `gpu`."""
