"""How far runs with different seeds agree on the numbered latents and on their edges (Conjecture A.7)."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from lcm.data.scenes import Scenes
from lcm.metrics.attributes import Column, association
from lcm.metrics.graphs import rename
from lcm.metrics.masks import match_objects, overlaps
from lcm.model import Model


def agreement(models: list[Model], scenes: Scenes) -> dict[str, Any]:
    return {f"{a} and {b}": _pair(models[a], models[b], scenes) for a, b in combinations(range(len(models)), 2)}


def _pair(first: Model, second: Model, scenes: Scenes) -> dict[str, Any]:
    """Objects are matched by their masks, and then latents by their rank correlation."""
    one, other = first.infer(scenes), second.infer(scenes)
    assert one.masks is not None
    assert other.masks is not None
    tables = enumerate(overlaps(one.masks.numpy(), other.masks.numpy()))
    rows, its, mine = np.array([(row, *pair) for row, table in tables for pair in match_objects(table).items()]).T
    names = [each.name for each in first.found.attributes]
    left, right = (
        {
            name: Column(column)
            for name, column in zip(names, values.T, strict=True)
            if "latent" in name and np.ptp(column)
        }
        for values in (one.objects.values.numpy()[rows, mine], other.objects.values.numpy()[rows, its])
    )
    table = np.reshape([association(a, b) for a in left.values() for b in right.values()], (len(left), len(right)))
    matches = list(zip(*linear_sum_assignment(table, maximize=True), strict=True))
    same = {name: name for name in names if "latent" not in name} | {[*right][b]: [*left][a] for a, b in matches}
    graphs = first.graph, rename(second.graph, same, {name: name for name in second.graph.scene_attributes})
    edges = [
        {(edge.cause, edge.effect, edge.scope) for edge in graph.edges if {edge.cause, edge.effect} & {*left, *right}}
        for graph in graphs
    ]
    return {
        "varying_latents": [len(left), len(right)],
        "correlations": [round(table[match], 3) for match in matches],
        "edges_of_latents": [len(each) for each in edges],
        "shared_edges": len(edges[0] & edges[1]),
    }
