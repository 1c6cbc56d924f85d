"""The linear methods DAGMA and DirectLiNGAM on the scored worlds. They come with the `benchmarks` extra.

Each gets all objects pooled, with the labels' means taken out, standardised. Edges into scene attributes are
turned round, and the threshold on weights is the one that gives the lowest SHD against the truth.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from causallearn.search.FCMBased.lingam import DirectLiNGAM
from dagma.linear import DagmaLinear
from numpy.typing import NDArray

from benchmarks.drawing import draw
from benchmarks.graphs.sets import SCENES, SEEDS
from benchmarks.record import Record
from benchmarks.work import data_set
from lcm.data.scenes import Scenes
from lcm.graph import Edge, Graph
from lcm.metrics.graphs import compare_graphs
from lcm.worlds.catalogue import make_world
from pipelines.data.mapping import read_batches
from pipelines.data.settings import DataSettings
from pipelines.shards.listing import list_shards

Matrix = NDArray[np.float64]


def dagma_linear(rows: Matrix) -> Matrix:
    return DagmaLinear(loss_type="l2").fit(rows, lambda1=0.02, w_threshold=0.0)


def direct_lingam(rows: Matrix) -> Matrix:
    model = DirectLiNGAM()
    model.fit(rows)
    return model.adjacency_matrix_.T


def run(method: Callable[[Matrix], Matrix], seed: int) -> dict[str, float]:
    world = make_world("random", seed)
    schema = draw(world, 500, 0).schema
    batches = read_batches(list_shards(str(data_set("random", seed, SCENES))), schema, DataSettings())
    columns = Scenes.concatenate([batch.scenes for batch in batches]).variables().numpy().T
    rows, labels, size = columns[:, :-1].copy(), columns[:, -1], len(schema.attributes)
    for label in np.unique(labels):
        rows[labels == label, :size] -= rows[labels == label, :size].mean(0)
    started = time.process_time()
    weights = np.abs(method((rows - rows.mean(0)) / rows.std(0)))  # rows are causes here
    seconds = time.process_time() - started
    weights[size:, :size] = np.maximum(weights[size:, :size], weights[:size, size:].T)
    names = [each.name for each in (*schema.attributes, *schema.scene_attributes)]
    scores = []
    for threshold in np.geomspace(0.01, 2, 40):
        edges = [
            Edge(cause=names[cause], effect=names[effect], scope="object" if cause < size else "scene")
            for cause, effect in zip(*np.nonzero(weights[:, :size] > threshold), strict=True)
        ]
        found = compare_graphs(Graph(attributes=names[:size], scene_attributes=names[size:], edges=edges), world.graph)
        scores.append((found.shd("object") + found.shd("scene"), found.f1("object")))
    shd, f1 = min(scores)
    return {"shd_object_and_scene": shd, "f1_object": round(f1, 3), "cpu_seconds": round(seconds, 1)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, help="only the first so many")
    for seed in SEEDS[: parser.parse_args().worlds]:
        for method in (dagma_linear, direct_lingam):
            Record("graph-peers").measure(f"{method.__name__}/{seed}", partial(run, method, seed))
