"""The speed of training: `python -m benchmarks.step.run [CASE ...]`. The machine must be quiet."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.record import Record
from benchmarks.step import beside_peer, scaling, terms

CASES: dict[str, Callable[[], dict[str, Any]]] = {
    "steps": beside_peer.steps,
    "terms-4x5": partial(terms.compare, 4, 5),
    "terms-10x16": partial(terms.compare, 10, 16),
    "through-ray": scaling.through_ray,
    "scaling": scaling.measure,
    "race": beside_peer.race,
}

if __name__ == "__main__":
    record = Record("step")
    for case in sys.argv[1:] or CASES:
        record.measure(case, CASES[case])
