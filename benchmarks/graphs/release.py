"""`python -m benchmarks.graphs.release CHECKOUT [SUITE ...]`: `lcm train` from a checkout of an earlier release."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.graphs.sets import SCENES, SEEDS
from benchmarks.record import Record
from benchmarks.wild import run as wild
from benchmarks.work import data_set, seconds
from cluster.session import confine, connect
from lcm.graph import Graph
from lcm.metrics.graphs import compare_graphs
from lcm.worlds.catalogue import make_world

SUITES = {"wild": (wild.SEEDS, wild.SCENES), "random": (SEEDS, SCENES)}


def trial(checkout: Path, world: str, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "cluster", "train", "--data", data_set(world, seed, SUITES[world][1])]
        command += ["--out", out, "--workers", "1"]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        took = seconds(partial(subprocess.run, command, cwd=checkout, env=environment, check=True, capture_output=True))
        graph = Graph.model_validate_json(Path(out, "graph.json").read_bytes())
    found = compare_graphs(graph, make_world(world, seed).graph)
    return {"f1": round(found.f1(), 3), "shd": found.shd(), "train_seconds": took}


if __name__ == "__main__":
    confine()
    cases = [(world, seed) for world in sys.argv[2:] or SUITES for seed in SUITES[world][0]]
    with connect("local"):  # One Ray writes all the data.
        for world, seed in cases:
            data_set(world, seed, SUITES[world][1])
    for world, seed in cases:
        Record("graphs-release").measure(f"{world}/{seed}", partial(trial, Path(sys.argv[1]).resolve(), world, seed))
