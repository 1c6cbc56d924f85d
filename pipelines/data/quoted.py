"""Numbers that JSON holds as text, such as "1.5", "12 kg" or a time. They are read as a table's cells are."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lcm.data.frames.cells import read_values, tidy
from lcm.data.frames.options import TableOptions
from lcm.data.frames.sheet import Sheet, is_text
from lcm.errors import InputError
from pipelines.shards.problems import Damage


class Numbers(NamedTuple):
    values: NDArray[np.float64]
    unit: str


def read_numbers(name: str, cells: Sequence[str]) -> Numbers:
    """NaN for a marker of a missing value. Raises `Damage` unless all the rest are numbers in one unit."""
    numbers = _read(name, tuple(cells), True)
    assert numbers is not None
    return numbers


def maybe_numbers(name: str, cells: Sequence[str]) -> Numbers | None:
    """The same, but None if most of the cells are no numbers."""
    return _read(name, tuple(cells), False)


@lru_cache(maxsize=16)
def _read(name: str, cells: tuple[str, ...], needed: bool) -> Numbers | None:
    columns = {name: tidy(pa.array(cells, pa.string()), ())}
    if columns[name].null_count == len(cells):
        return Numbers(np.full(len(cells), np.nan), "") if needed else None
    try:
        values, units = read_values(Sheet(columns, np.arange(len(cells))), columns, TableOptions(), [name] * needed)
    except InputError as error:
        cause = re.sub(r"^\w+ \d+, column |; [^;]*--.*$", "", str(error))  # JSON has neither rows nor flags.
        raise Damage(f"the attribute {cause}; write plain JSON numbers, or null") from None
    return None if is_text(values[name]) else Numbers(values[name].to_numpy(zero_copy_only=False), units.get(name, ""))
