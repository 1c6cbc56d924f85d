"""The cases of `make quality`. Each row of its table is the sum of its cases, with the mean of their F1."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.dirty.kinds import Case
from benchmarks.dirty.run import trial
from benchmarks.frames import draw_frame, fit_and_score
from benchmarks.public import public_tables
from lcm.worlds.catalogue import make_world
from lcm.worlds.drawn_at_random import random_world

Trial = Callable[[], dict[str, Any]]
WORLDS = {
    "random": (1000, 1001, 1002, 1003),
    "wild": (1000, 1001),
    "confounded": (1000,),
    "null": (1000, 1001),
    "messy": (1000,),
    "two-parents": (0,),
    "tabletop": (0,),
}
"""With seeds below 5000, since this selection guides design."""
SCENES, DIRTY_SCENES = 3000, 1500
DIRTY = ("sentinels", "rounded", "sharp gaps", "many labels", "bursts", "series")


def world_cases() -> Iterator[tuple[str, Trial]]:
    for name, seeds in WORLDS.items():
        yield from ((name, partial(_world, name, seed)) for seed in seeds)
    for kind in DIRTY:
        yield "random, dirty", partial(trial, kind, Case(random_world(1001), DIRTY_SCENES, 0))


def public_cases(folder: Path) -> Iterator[tuple[str, Trial]]:
    for each in public_tables(folder):
        yield each.kind, partial(fit_and_score, each.frame, each.truth, **each.flags)


def _world(name: str, seed: int) -> dict[str, Any]:
    world = make_world(name, seed)
    return fit_and_score(draw_frame(world, SCENES), world.graph)
