"""`lcm train` with defaults on worlds without images: `python -m benchmarks.graphs.run [SUITE[:COUNT] ...]`.

Each run is scored on 2,000 scenes that are drawn afresh.
"""

import shutil
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import lcm as library
from benchmarks.drawing import draw
from benchmarks.graphs.oracle import true_posterior
from benchmarks.graphs.sets import SCENES, SEEDS, WIDE
from benchmarks.record import Record
from benchmarks.work import WORK, data_set, lcm, seconds
from cluster.session import confine, connect
from lcm.metrics import measure, score
from lcm.scm.model import assert_triples
from lcm.worlds.catalogue import make_world
from lcm.worlds.mechanical import MechanicalWorld

SUITES: dict[str, list[tuple[str, int, int, int]]] = {  # world, its seed, scenes, workers
    "random": [("random", seed, SCENES, 1) for seed in SEEDS],
    "workers": [("random", seed, SCENES, 2) for seed in SEEDS[:2]],
    "null": [("null", seed, SCENES, 1) for seed in SEEDS[:6]],
    "other": [
        ("two-parents", 0, SCENES, 1),
        ("messy", SEEDS[0], SCENES, 1),
    ],
    "wide": [(*WIDE, 1)],
}


def trial(name: str, seed: int, scenes: int, workers: int) -> dict[str, Any]:
    data, out = data_set(name, seed, scenes), WORK / f"run-{name}-{seed}-{scenes}-{workers}"
    shutil.rmtree(out, ignore_errors=True)
    train = partial(lcm, "train", "--data", data, "--out", out, "--workers", workers)
    figures: dict[str, Any] = {"train_seconds": seconds(train)}
    model, world = library.load(out), make_world(name, seed)
    held = draw(world, 2000, 1, model.schema)
    inference = model.infer(held.scenes)
    scores = score(measure(inference, model.found, held.truths), model.graph, world.graph)
    figures |= {key: value for key, value in scores.items() if key.startswith(("f1", "shd", "predicate", "ece"))}
    figures |= {
        "attributes": len(model.graph.attributes),
        "true_edges": len(world.graph.edges),
        "edges": len(model.graph.edges),
        "undecided": sum(not edge.oriented for edge in model.graph.edges),
        "true_predicates": len(world.graph.predicates),
        "predicates": len(model.graph.predicates),
        "related_share": len(inference.triples.scene) / int(held.scenes.count.sum()),
    }
    if name == "random" and isinstance(world, MechanicalWorld) and world.predicates:
        chance = true_posterior(world, held.truths, held.scenes.labels.shape[1])
        forests = [list(range(chance.shape[3]))]
        ideal = replace(inference, probabilities=chance, triples=assert_triples(chance, forests), forests=forests)
        ceiling = score(measure(ideal, model.found, held.truths), world.graph)
        figures |= {f"true_model_{key}": ceiling[key] for key in ("f1_per_scene", "predicate_ari") if key in ceiling}
    return {key: round(value, 3) for key, value in figures.items()}


if __name__ == "__main__":
    confine()
    chosen = [word.partition(":") for word in sys.argv[1:] or SUITES]
    cases = [(suite, case) for suite, _, count in chosen for case in SUITES[suite][: int(count) if count else None]]
    with connect("local"):  # One Ray writes all the data.
        for _, case in cases:
            data_set(*case[:3])
    for suite, case in cases:
        Record(f"graphs-{suite}").measure("/".join(map(str, case)), partial(trial, *case))
