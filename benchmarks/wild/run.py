"""`python -m benchmarks.wild.run [wild | confounded]`: `lcm.fit` with defaults on fresh worlds of those families."""

import sys
import time
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import mean
from typing import Any

import lcm
from benchmarks.drawing import draw
from benchmarks.frames import draw_frame
from benchmarks.graphs.oracle import true_posterior
from benchmarks.graphs.sets import SEEDS
from benchmarks.record import Record
from lcm.metrics import measure, score
from lcm.metrics.graphs import compare_graphs
from lcm.model import Model
from lcm.scm.model import assert_triples
from lcm.worlds.catalogue import make_world
from lcm.worlds.mechanical import MechanicalWorld

SCENES, TEST_SCENES = 2500, 1000
BANDS = (0, 0.5, 0.7, 0.9, 0.97, 1.01)
"""Of confidence."""


def trial(family: str, seed: int) -> dict[str, Any]:
    world = make_world(family, seed)
    assert isinstance(world, MechanicalWorld)
    frame, began = draw_frame(world, SCENES), time.process_time()
    model = lcm.fit(frame)
    found = compare_graphs(model.graph, world.graph)
    figures = {
        "f1": round(found.f1(), 3),
        "shd": found.shd(),
        "seconds": round(time.process_time() - began),
        "predicates": [len(each.graph.predicates) for each in (model, world)],
        "confounded": [
            [f"{c.level}: {' '.join(c.attributes)}" for c in each.graph.confounded] for each in (model, world)
        ],
        "right": [edge.confidence for edge in found.shared],
        "wrong": [edge.confidence for edge in found.extra],
    }
    return figures | (per_scene(model, world) if family == "confounded" and world.predicates else {})


def per_scene(model: Model, world: MechanicalWorld) -> dict[str, float]:
    """Per-scene F1, beside that of the true model when it is told the hidden cause."""
    told = replace(world, scene={name: replace(node, hidden=False) for name, node in world.scene.items()})
    held = draw(told, TEST_SCENES, 1, model.schema)
    inference, chance = model.infer(held.scenes), true_posterior(told, held.truths, held.scenes.labels.shape[1])
    ideal = replace(inference, probabilities=chance, triples=assert_triples(chance, [[0]]), forests=[[0]])
    ours, true = (
        score(measure(each, model.found, held.truths), graph)["f1_per_scene"]
        for each, graph in ((inference, model.graph), (ideal, world.graph))
    )
    return {"f1_per_scene": round(ours, 3), "true_model_f1_per_scene": round(true, 3)}


if __name__ == "__main__":
    for family in sys.argv[1:] or ("wild", "confounded"):
        runs = [Record(family).measure(str(seed), partial(trial, family, seed)) for seed in SEEDS]
        print(f"{family}: mean F1 {mean(each['f1'] for each in runs):.3f}")
        for low, high in pairwise(BANDS):
            right, wrong = (sum(low <= c < high for each in runs for c in each[key]) for key in ("right", "wrong"))
            print(f"  confidence from {low}: {right} of {right + wrong} edges are right")
