"""`python -m benchmarks.wild.peers [CASE ...]`: beside neural peers, on one-object `wild` worlds with nothing hidden.

The peers get standardised rows, and the threshold that is best by the truth. DAGMA comes with the `benchmarks` extra.
SDCD's pins conflict with ours: `pip install --no-deps sdcd`, then `numba` (with its NumPy) and `wandb`.
"""

import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from benchmarks.drawing import draw
from benchmarks.graphs.ablation import gradient_graph
from benchmarks.graphs.sets import SEEDS
from benchmarks.record import Record
from lcm.data.sources import MemorySource
from lcm.graph import Edge, Graph
from lcm.metrics.graphs import compare_graphs
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.wild import wild_world

Matrix = NDArray[np.float64]
LONGEST = 1800
"""Seconds of one core, after which a peer is stopped."""
SMALL = [(seed, None, 2500) for seed in SEEDS[:2]]
WIDE = [(SEEDS[0], attributes, 10_000) for attributes in (50, 200)]
"""The seed, the attributes and the rows."""


def dagma_mlp(rows: Matrix) -> Matrix:
    from dagma.nonlinear import DagmaMLP, DagmaNonlinear

    torch.manual_seed(0)
    model = DagmaNonlinear(DagmaMLP(dims=[rows.shape[1], 10, 1], bias=True))
    return model.fit(rows, lambda1=0.02, lambda2=0.005, w_threshold=0.0)


def sdcd(rows: Matrix) -> Matrix:
    from sdcd.models import SDCD
    from sdcd.utils import create_intervention_dataset

    model = SDCD()
    model.train(create_intervention_dataset(pd.DataFrame(rows).assign(perturbation_label="obs")))
    return model.get_adjacency_matrix(threshold=False)


def peer(method: Callable[[Matrix], Matrix], seed: int, attributes: int | None, count: int) -> dict[str, Any]:
    world = wild_world(seed, attributes=attributes, objects=(1, 1), hidden=())
    rows, names, began = draw(world, count, 0).scenes.values[:, 0].numpy(), world.graph.attributes, time.process_time()
    signal.signal(signal.SIGPROF, _stop)
    signal.setitimer(signal.ITIMER_PROF, LONGEST)
    try:
        weights = np.abs(method((rows - rows.mean(0)) / rows.std(0)))  # rows are causes here
    except TimeoutError:
        return {"stopped_after_cpu_seconds": LONGEST}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    seconds, distances = time.process_time() - began, []
    for threshold in np.geomspace(0.01, 2, 40):
        edges = [Edge(cause=names[a], effect=names[b], scope="object") for a, b in np.argwhere(weights > threshold)]
        distances.append(compare_graphs(Graph(attributes=names, edges=edges), world.graph).shd())
    return {"shd": min(distances), "cpu_seconds": round(seconds, 1)}


def ours(until: str | None, seed: int, attributes: int | None, count: int) -> dict[str, Any]:
    """Also the longest time for which training reports nothing."""
    world = wild_world(seed, attributes=attributes, objects=(1, 1), hidden=())
    scenes, schema, _ = draw(world, count, 0)
    trainer, moments = Trainer(Recipe(), schema, MemorySource(scenes)), [time.process_time()]
    moments += [time.process_time() for _ in trainer.run(until)]
    moments.append(time.process_time())
    return {
        "true_edges": len(world.graph.edges),
        "shd": compare_graphs(gradient_graph(trainer) if until else trainer.model.graph, world.graph).shd(),
        "cpu_seconds": round(moments[-1] - moments[0], 1),
        "longest_silence_seconds": round(float(np.diff(moments).max()), 1),
    }


def _stop(*_: object) -> NoReturn:
    raise TimeoutError


CASES = {
    "gradient": (partial(ours, "relax"), [*SMALL, *WIDE]),
    "default": (partial(ours, None), [*SMALL, *WIDE]),
    "dagma-mlp": (partial(peer, dagma_mlp), SMALL),
    "sdcd": (partial(peer, sdcd), WIDE),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or CASES:
        method, worlds = CASES[name]
        for each in worlds:
            Record("wild-peers").measure("/".join(map(str, (name, *filter(None, each)))), partial(method, *each))
