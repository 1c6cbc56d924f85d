"""A world's scenes in memory, trained on by the product's own loop and scored by its own metrics."""

import time
from dataclasses import dataclass

import numpy as np
import torch

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema, Supervision
from lcm.data.sources import MemorySource
from lcm.metrics.scores import score
from lcm.metrics.tally import measure
from lcm.model import Model
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.world import Drawn, World

TRAINING, HELD_OUT, ANNOTATED = 20_000, 1_000, 200


@dataclass(frozen=True)
class Stage:
    world: World
    schema: Schema
    source: MemorySource

    @classmethod
    def of(cls, world: World, supervision: Supervision, seed: int = 0, scenes: int = TRAINING) -> "Stage":
        """Training is given only what `supervision` allows."""
        drawn = draw(world, world.splits[0], scenes, seed)
        anchored, listed = supervision == "anchored", supervision != "none"
        labels = {entry["label"] for scene in drawn for entry in scene.truth["objects"]}
        schema = Schema(
            supervision=supervision,
            attributes=tuple(Attribute(name=name) for name in world.graph.attributes if anchored),
            scene_attributes=tuple(Attribute(name=name) for name in world.graph.scene_attributes if anchored),
            labels=tuple(sorted(labels)) if listed else (),
            max_objects=max(len(scene.truth["objects"]) for scene in drawn) if listed else 0,
            image_size=(64, 64),
        )
        given = unlabelled(drawn, schema)
        for row, scene in enumerate(drawn if listed else ()):
            objects = scene.truth["objects"]
            given.count[row] = len(objects)
            given.labels[row, : len(objects)] = torch.tensor([schema.labels.index(one["label"]) for one in objects])
            if anchored and row < ANNOTATED:
                values = [[one["attributes"][name] for name in world.graph.attributes] for one in objects]
                given.values[row, : len(objects)] = torch.tensor(values)
                given.scene_values[row] = torch.tensor(list(scene.truth["scene"].values()))
        return cls(world, schema, MemorySource(given))

    def train(self, recipe: Recipe, perception: Model | None = None, until: str | None = None) -> tuple[Model, float]:
        """The model, and the seconds that it took."""
        began = time.perf_counter()
        trainer = Trainer(recipe, self.schema, self.source, perception=perception)
        for _ in trainer.run(until):
            pass
        return trainer.model, time.perf_counter() - began

    def held_out(self, split: str | None = None) -> tuple[list[Drawn], Scenes]:
        drawn = draw(self.world, split or self.world.splits[0], HELD_OUT, seed=2**31)
        return drawn, unlabelled(drawn, self.schema)

    def score(self, model: Model, split: str | None = None) -> dict[str, float]:
        drawn, scenes = self.held_out(split)
        inference = model.infer(scenes)
        truths, masks = [scene.truth for scene in drawn], [scene.mask for scene in drawn]
        scores = score(measure(inference, model.found, truths, masks, scenes.images), model.graph, self.world.graph)
        counts = torch.tensor([len(truth["objects"]) for truth in truths])
        scores["right_count"] = (inference.objects.count == counts).double().mean().item()
        return {name: round(value, 4) for name, value in scores.items()}


def draw(world: World, split: str, count: int, seed: int) -> list[Drawn]:
    generator = np.random.default_rng(seed)
    return [world.draw(generator, split) for _ in range(count)]


def unlabelled(drawn: list[Drawn], schema: Schema) -> Scenes:
    count, slots = len(drawn), schema.max_objects
    return Scenes(
        identity=torch.from_numpy(np.random.default_rng(count).integers(2**62, size=count)),
        count=torch.full((count,), -1),
        labels=torch.full((count, slots), -1),
        values=torch.full((count, slots, len(schema.attributes)), torch.nan, dtype=torch.float64),
        scene_values=torch.full((count, len(schema.scene_attributes)), torch.nan, dtype=torch.float64),
        images=torch.from_numpy(np.array([scene.image for scene in drawn])),
    )
