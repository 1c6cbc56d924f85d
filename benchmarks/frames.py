"""A world's scenes as a data frame, and the scores of the graph that `lcm.fit` finds in a frame."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

import lcm
from benchmarks.drawing import Truth
from lcm.graph import Graph
from lcm.metrics.graphs import compare_graphs
from lcm.worlds.world import World


def frame_of(truths: Iterable[Truth]) -> pd.DataFrame:
    """A row per object, with the columns `scene` and `label`."""
    return pd.DataFrame(
        {"scene": f"s{index}", "label": each["label"]} | truth["scene"] | each["attributes"]
        for index, truth in enumerate(truths)
        for each in truth["objects"]
    )


def draw_frame(world: World, scenes: int, seed: int = 0) -> pd.DataFrame:
    generator = np.random.default_rng([seed, 99])
    return frame_of(world.draw(generator, world.splits[0]).truth for _ in range(scenes))


def fit_and_score(frame: pd.DataFrame, truth: Graph, **flags: Any) -> dict[str, Any]:
    """Edges of all scopes count, each in its listed direction. `wrong` are those that are decided and not true."""
    began = time.process_time()
    graph = lcm.fit(frame, **flags).graph
    seconds, comparison = time.process_time() - began, compare_graphs(graph, truth)
    assert graph.sample is not None
    return {
        "f1": round(comparison.f1(), 3),
        "shd": comparison.shd(),
        "edges": len(graph.edges),
        "wrong": sum(edge.oriented for edge in comparison.extra),
        "undecided": sum(not edge.oriented for edge in graph.edges),
        "independent_scenes": graph.sample.independent_scenes,
        "seconds": round(seconds, 1),
    }
