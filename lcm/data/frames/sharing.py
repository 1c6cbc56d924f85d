"""Columns that belong to the scene, and are repeated in each of its rows."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lcm.data.frames.codes import Codes, agreement_by_chance, codes_of, joint_codes
from lcm.data.frames.sheet import Column

_CONVINCING_ROWS = 30
"""A column that never differs within a scene belongs to the scene if chance would have made this many rows differ."""
_SHARED_AGREEMENT = 0.85
"""So does one whose rows agree this much more often than by chance: with 5% of cells spoilt, 90% of pairs agree."""


def is_shared(column: Column, scenes: Codes) -> bool:
    """Whether neighbours in a scene agree in a column [N] far more often than by chance. `scenes` [N] are sorted."""
    if scenes[-1] + 1 == len(scenes):
        return False
    codes = codes_of(column)
    codes, scenes = codes[codes >= 0], scenes[codes >= 0]
    agree, chance = (np.diff(codes) == 0)[np.diff(scenes) == 0], agreement_by_chance(codes)
    return len(agree) * (1 - chance) >= _CONVINCING_ROWS and (agree.all() or agree.mean() - chance >= _SHARED_AGREEMENT)


def majority(column: Column, scenes: Codes, count: int) -> tuple[Column, NDArray[np.bool_]]:
    """The value [count] that most cells of each scene hold, or null; and which cells [N] hold another."""
    codes = codes_of(column)
    pairs, present = joint_codes([scenes, codes]), codes >= 0
    wins = present & (2 * np.bincount(pairs)[pairs] > np.bincount(scenes[present], minlength=count)[scenes])
    rows = np.full(count, -1)
    rows[scenes[wins]] = np.flatnonzero(wins)
    return column.take(pa.array(rows, mask=rows < 0)), present & ~wins
