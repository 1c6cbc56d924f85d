"""The ways in which a table is spoilt. Each gives a frame that is worth about `scenes` independent scenes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.dirty.dependent import clips, scenes_from, series
from benchmarks.frames import draw_frame, frame_of
from lcm.worlds.mechanical import MechanicalWorld


@dataclass(frozen=True)
class Case:
    world: MechanicalWorld
    scenes: int
    seed: int

    @cached_property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, 13])

    @cached_property
    def clean(self) -> pd.DataFrame:
        return draw_frame(self.world, self.scenes, self.seed)

    def each_column(self, change: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
        """Every attribute changed. A scene attribute stays the same for all its scene's objects."""
        frame = self.clean.assign(**{name: change(self.clean[name]) for name in [*self.world.nodes, *self.world.scene]})
        return frame.assign(**{name: frame.groupby("scene")[name].transform("first") for name in self.world.scene})

    def cells(self, share: float, change: Callable[[pd.Series], pd.Series | float]) -> pd.DataFrame:
        return self.each_column(lambda column: column.mask(self.generator.random(len(column)) < share, change(column)))

    def shuffled(self, frame: pd.DataFrame) -> pd.DataFrame:
        keys = self.generator.permutation(frame["scene"].unique())
        return frame.set_index("scene").loc[keys].reset_index()

    def video(self, lengths: list[int], jitter: float) -> pd.DataFrame:
        return frame_of(scenes_from(self.world, clips(self.generator, lengths, jitter)))


def gross_errors(case: Case) -> pd.DataFrame:
    def far(column: pd.Series) -> pd.Series:
        distance = case.generator.choice([-1, 1], len(column)) * case.generator.uniform(4, 30, len(column))
        return column + column.std() * distance

    return case.cells(0.05, far)


def rounded(case: Case) -> pd.DataFrame:
    """Every attribute to a step of 0.25 to 0.75 of its standard deviation."""
    return case.each_column(
        lambda column: (column / (step := column.std() * case.generator.uniform(0.25, 0.75))).round() * step
    )


def gaps(case: Case, sharpness: float) -> pd.DataFrame:
    """The last attribute in causal order decides where each of the first two is missing, in about a quarter of rows."""
    frame, (*earlier, last) = case.clean.copy(), case.world.nodes
    for name, side in zip(earlier, (1, -1), strict=False):
        rank = (side * frame[last]).rank(pct=True)
        frame[name] = frame[name].mask(case.generator.random(len(frame)) < expit(sharpness * (rank - 0.75)))
    return frame


def bookkeeping(case: Case) -> pd.DataFrame:
    rows = np.arange(len(case.clean))
    return case.clean.assign(
        serial=1000 + 3 * rows,
        uid=[f"{each:012x}" for each in case.generator.integers(2**48, size=len(rows))],
        remark=[f"checked in batch {each} and found in order" if each % 9 == 0 else None for each in rows],
    )


def many_labels(case: Case) -> pd.DataFrame:
    """200 labels, each with an offset on every attribute."""
    labels = [f"kind{index}" for index in range(200)]
    nodes = {
        name: replace(node, offsets={label: case.generator.normal(0, 0.6) for label in labels})
        for name, node in case.world.nodes.items()
    }
    return draw_frame(replace(case.world, nodes=nodes, labels=dict.fromkeys(labels, 1 / 200)), case.scenes, case.seed)


def repeats(case: Case) -> pd.DataFrame:
    copies = (case.clean.assign(scene=case.clean["scene"] + f"c{copy}") for copy in range(4))
    return case.shuffled(pd.concat(copies))


def groups(case: Case) -> pd.DataFrame:
    """Loosely alike, shuffled, and declared in the column `group`."""
    frame = case.video([6] * case.scenes, 0.5)
    return case.shuffled(frame.assign(group="g" + (frame["scene"].str[1:].astype(int) // 6).astype(str)))


CELLS: dict[str, Callable[[Case], pd.DataFrame]] = {
    "sentinels": lambda case: case.cells(0.05, lambda column: -9999.0),
    "slipped units": lambda case: case.cells(0.05, lambda column: column * case.generator.choice([1e-3, 10, 1e3])),
    "gross errors": gross_errors,
    "extreme scales": lambda case: case.each_column(lambda column: column * case.generator.choice([1e-200, 1e200])),
    "rounded": rounded,
    "gaps": lambda case: gaps(case, 8),
    "sharp gaps": lambda case: gaps(case, 1e3),
    "bookkeeping": bookkeeping,
    "many labels": many_labels,
}
ROWS: dict[str, Callable[[Case], pd.DataFrame]] = {
    "repeats": repeats,
    "pasted twice": lambda case: pd.concat([case.clean] * 2),
    "bursts": lambda case: case.video(case.generator.zipf(2, case.scenes).clip(max=50).tolist(), 0.05),
    "video": lambda case: case.video([8] * case.scenes, 0.2),
    "shuffled video": lambda case: case.shuffled(case.video([8] * case.scenes, 0.05)),
    "groups": groups,
    "series": lambda case: frame_of(scenes_from(case.world, series(case.generator, 9 * case.scenes, 0.8))),
    "sorted": lambda case: case.clean.sort_values(next(iter(case.world.nodes))),
}
KINDS = {"clean": lambda case: case.clean} | CELLS | ROWS
