"""Columns that belong to the scene, and are repeated in each of its rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lcm.data.frames.codes import Codes, agreement_by_chance, codes_of, equal_pairs, joint_codes
from lcm.data.frames.sheet import Column

_CONVINCING_ROWS = 30
"""A column that never differs within a scene belongs to the scene if chance would have made this many rows differ."""
_SHARED_AGREEMENT = 0.85
"""So does one whose rows agree this much more often than by chance: with 5% of cells spoilt, 90% of pairs agree."""


def is_shared(column: Column, scenes: Codes) -> bool:
    """Whether two rows of one of `scenes` [N] agree in a column [N] far more often than by chance."""
    last = np.zeros(scenes.max() + 1, np.int64)
    last[scenes] = np.arange(len(scenes))
    if 2 * pc.not_equal(column, column.take(last[scenes])).true_count >= len(scenes) - len(last):
        return False  # Most columns end here, without being hashed.
    codes = codes_of(column)
    codes, scenes = codes[codes >= 0], scenes[codes >= 0]
    chance, compared = agreement_by_chance(codes), len(scenes) - np.count_nonzero(np.bincount(scenes))
    if compared * (1 - chance) < _CONVINCING_ROWS:
        return False
    agreement = equal_pairs(joint_codes([scenes, codes])) / equal_pairs(scenes)
    return agreement == 1 or agreement - chance >= _SHARED_AGREEMENT


def majority(column: Column, scenes: Codes, count: int) -> tuple[Column, NDArray[np.bool_]]:
    """The value [count] that most cells of each scene hold, or null; and which cells [N] hold another."""
    codes = codes_of(column)
    pairs, present = joint_codes([scenes, codes]), codes >= 0
    wins = present & (2 * np.bincount(pairs)[pairs] > np.bincount(scenes[present], minlength=count)[scenes])
    rows = np.full(count, -1)
    rows[scenes[wins]] = np.flatnonzero(wins)
    return column.take(pa.array(rows, mask=rows < 0)), present & ~wins
