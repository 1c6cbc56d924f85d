"""`python -m benchmarks.wild.run [SUITE ...]`: `lcm.fit` with defaults on data that is outside the model's class.

The suites are fresh `wild` and `confounded` worlds, and the `public` tables.
"""

import sys
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import lcm
from benchmarks.drawing import draw
from benchmarks.frames import draw_frame
from benchmarks.graphs.oracle import true_posterior
from benchmarks.public import FOLDER, PublicTable, public_tables
from benchmarks.record import Record
from lcm.graph import Graph
from lcm.metrics import measure, score
from lcm.metrics.graphs import compare_graphs
from lcm.model import Model
from lcm.scm.model import assert_triples
from lcm.worlds.catalogue import make_world
from lcm.worlds.mechanical import MechanicalWorld

SUITES = ("wild", "confounded", "public")
SEEDS = range(6000, 6012)
"""The design saw only lower seeds."""
SCENES, TEST_SCENES = 2500, 1000
BANDS = (0, 0.5, 0.7, 0.9, 0.97, 1.01)
"""Of confidence."""


def figures_of(graph: Graph, truth: Graph, began: float) -> dict[str, Any]:
    found = compare_graphs(graph, truth)
    return {
        "f1": round(found.f1(), 3),
        "shd": found.shd(),
        "seconds": round(time.process_time() - began),
        "edges": len(graph.edges),
        "decided_right": sum(edge.oriented for edge in found.shared),
        "decided_wrong": sum(edge.oriented for edge in found.extra),
        "predicates": [len(each.predicates) for each in (graph, truth)],
        "confounded": [[f"{c.level}: {' '.join(c.attributes)}" for c in each.confounded] for each in (graph, truth)],
        "right": " ".join(str(edge.confidence) for edge in found.shared),
        "wrong": " ".join(str(edge.confidence) for edge in found.extra),
    }


def trial(family: str, seed: int) -> dict[str, Any]:
    world = make_world(family, seed)
    assert isinstance(world, MechanicalWorld)
    frame, began = draw_frame(world, SCENES), time.process_time()
    figures = figures_of((model := lcm.fit(frame)).graph, world.graph, began)
    return figures | (per_scene(model, world) if family == "confounded" and world.predicates else {})


def public_trial(table: PublicTable) -> dict[str, Any]:
    """A pair also has its rank correlation, and the share of its rows that count as independent."""
    began = time.process_time()
    figures = figures_of(graph := lcm.fit(table.frame, **table.flags).graph, table.truth, began)
    if len(table.truth.attributes) == 2 and graph.sample:
        figures["spearman"] = round(table.frame.corr("spearman").iloc[0, 1], 2)
        figures["independent_share"] = round(graph.sample.independent_scenes / len(table.frame), 2)
    return figures


def per_scene(model: Model, world: MechanicalWorld) -> dict[str, float]:
    """Per-scene F1, beside that of the true model, and of the true model when it is told the hidden cause."""
    told = replace(world, scene={name: replace(node, hidden=False) for name, node in world.scene.items()})
    held = draw(told, TEST_SCENES, 1, model.schema)
    inferences = {"f1_per_scene": (inference := model.infer(held.scenes), model.graph)}
    for name, its in (("true_model", world), ("told_model", told)):
        chance = true_posterior(its, held.truths, held.scenes.labels.shape[1])
        ideal = replace(inference, probabilities=chance, triples=assert_triples(chance, [[0]]), forests=[[0]])
        inferences[f"{name}_f1_per_scene"] = ideal, world.graph
    return {
        name: round(score(measure(each, model.found, held.truths), graph)["f1_per_scene"], 3)
        for name, (each, graph) in inferences.items()
    }


def summarise() -> None:
    rows = pd.concat({suite: pd.DataFrame.from_dict(Record(suite).cases, orient="index") for suite in SUITES})
    kinds = [case.partition("/")[0] if suite == "public" else suite for suite, case in rows.index]
    sums = dict.fromkeys(("edges", "decided_right", "decided_wrong", "seconds"), "sum")
    print(rows.groupby(kinds, sort=False).agg({"f1": "mean", "shd": "mean"} | sums).round(3).to_string())
    right, wrong = (
        np.histogram(np.array(" ".join(rows[key].drop("confounded", errors="ignore")).split(), float), BANDS)[0]
        for key in ("right", "wrong")
    )
    for low, hits, misses in zip(BANDS, right, wrong, strict=False):
        print(f"Confidence from {low}, in `wild` and `public`: {hits} of {hits + misses} edges are right")


if __name__ == "__main__":
    for suite in sys.argv[1:] or SUITES:
        cases = {str(seed): partial(trial, suite, seed) for seed in SEEDS}
        if suite == "public":
            cases = {f"{each.kind}/{each.name}": partial(public_trial, each) for each in public_tables(FOLDER)}
        for case, figures in cases.items():
            Record(suite).measure(case, figures)
    summarise()
