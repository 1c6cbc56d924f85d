"""`python -m benchmarks.dirty.run [spoilt | null]`: `lcm.fit` on spoilt `random` and `null` worlds.

Settings are the defaults, but that the stage `joint`, which changes no edge, is left out.
"""

import sys
from functools import partial
from statistics import mean
from typing import Any

from benchmarks.dirty.kinds import KINDS, ROWS, Case
from benchmarks.frames import fit_and_score
from benchmarks.record import Record
from lcm.data.schema import FEWEST_SCENES
from lcm.worlds.drawn_at_random import random_world

SEEDS, SCENES = range(6000, 6010), 1500
"""The statistics were designed on seeds below 5000."""
NULL_SEEDS, NULL_SCENES = range(6000, 6020), 200


def trial(kind: str, case: Case) -> dict[str, Any]:
    frame = KINDS[kind](case)
    flags = {"group": "group"} if "group" in frame else {}
    return fit_and_score(frame, case.world.graph, settings={"structure.joint_steps": 0}, **flags)


def complete_only(kind: str, case: Case) -> dict[str, Any]:
    """A clean sample of as many scenes as have no gap. One too small to train on finds nothing."""
    frame = KINDS[kind](case)
    scenes = int(frame.notna().all(axis=1).groupby(frame["scene"]).all().sum())
    figures = trial("clean", Case(case.world, scenes, case.seed)) if scenes > 2 * FEWEST_SCENES else {"f1": 0.0}
    return figures | {"scenes": scenes}


def spoilt(record: Record) -> None:
    for seed in SEEDS:
        case = partial(Case, random_world(seed), SCENES, seed)
        for kind in KINDS:
            record.measure(f"{kind}/{seed}", partial(trial, kind, case()))
            if kind.endswith("gaps"):
                record.measure(f"complete scenes of {kind}/{seed}", partial(complete_only, kind, case()))


def null(record: Record) -> None:
    for seed in NULL_SEEDS:
        world = random_world(seed, predicates=0, density=0.0)
        for kind in ROWS:
            record.measure(f"{kind}/{seed}", partial(trial, kind, Case(world, NULL_SCENES, seed)))


if __name__ == "__main__":
    for suite in (each for each in (spoilt, null) if each.__name__ in sys.argv[1:] or not sys.argv[1:]):
        suite(record := Record(f"dirty-{suite.__name__}"))
        by_kind: dict[str, list[dict[str, Any]]] = {}
        for name, figures in record.cases.items():
            by_kind.setdefault(name.split("/")[0], []).append(figures)
        print(f"{'kind':<32}mean F1  runs with an edge  wrong and decided")
        for kind, runs in by_kind.items():
            edged, wrong = sum(bool(each.get("edges")) for each in runs), sum(each.get("wrong", 0) for each in runs)
            print(f"{kind:<32}{mean(each['f1'] for each in runs):>7.3f}{edged:>13} of {len(runs):<2}{wrong:>19}")
