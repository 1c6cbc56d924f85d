"""The cases of `make quality`. Each row of its table is the sum of its cases, with the mean of their F1."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.dirty.kinds import Case
from benchmarks.dirty.run import trial
from benchmarks.frames import draw_frame, fit_and_score
from lcm.graph import Edge, Graph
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
    """Of the sets that `folder` holds."""
    for table in folder.glob("causal_chamber/uniform_reference.csv"):
        yield "Causal Chamber, 20 variables", partial(_chamber, table)
    for edges in (10, 40):
        for data in sorted(folder.glob(f"gran_dag/p10_e{edges}_*/data*.npy")):
            yield f"GraN-DAG, {edges} edges", partial(_gran_dag, data)
    for listing in folder.glob("tuebingen/pairmeta.txt"):
        for number, cause, *_ in map(str.split, listing.read_text().splitlines()):
            yield "Tübingen pairs", partial(_pair, listing.with_name(f"pair.{int(number)}.txt"), int(cause) - 1)


def _world(name: str, seed: int) -> dict[str, Any]:
    world = make_world(name, seed)
    return fit_and_score(draw_frame(world, SCENES), world.graph)


def _chamber(table: Path) -> dict[str, Any]:
    truth = pd.read_csv(table.with_name("truth.csv"), index_col=0)
    frame = pd.read_csv(table)[truth.index]
    varied = frame.columns[frame.nunique() > 1]
    return _table(frame[varied], truth.loc[varied, varied].to_numpy())


def _gran_dag(data: Path) -> dict[str, Any]:
    frame = pd.DataFrame(np.load(data)).add_prefix("x")
    return _table(frame, np.load(data.with_name(data.name.replace("data", "DAG"))))


def _pair(file: Path, cause: int) -> dict[str, Any]:
    frame = pd.read_csv(file, sep="\t", na_values="*")
    return _table(frame, np.diag([1], 1 - 2 * cause), keep=list(frame))


def _table(frame: pd.DataFrame, causes_in_rows: np.ndarray, **flags: Any) -> dict[str, Any]:
    names = list(frame)
    edges = [
        Edge(cause=names[cause], effect=names[effect], scope="object") for cause, effect in np.argwhere(causes_in_rows)
    ]
    return fit_and_score(frame, Graph(attributes=names, edges=edges), **flags)
