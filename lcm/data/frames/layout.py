"""What a spreadsheet holds besides objects: titles, the header, row numbers, empty rows, notes and totals."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import chain

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from lcm.data.frames.sheet import Column, Sheet, is_text
from lcm.errors import InputError

Row = tuple[int, list[str]]
"""A line number and the cells."""

SAMPLED_ROWS = 200
"""The separator and the header are found in this many rows at the top."""
NOTE = r"^[#*]|^[^0-9]+:( |$)|^[^0-9 ]+ [^ ]+ [^ ]"
"""A comment or a footnote such as `Source: survey`, if it is alone in its row."""
ROW_NUMBERS = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")
"""What pandas, R and Polars call the index that was saved with a table."""

_UNNAMED = re.compile(r"Unnamed: [1-9]\d*|_duplicated_\d+")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?(\.\d)?|\d{4}-\d\d-\d\d[T ]\d.*", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average|median|std|summe|gesamt)\W*", re.IGNORECASE)
_NO_HEADER = "if the table has no header, give the names as --columns A,B,C"


def find_header(sample: Sequence[Row]) -> int:
    """The index of the first row that names every column in use. Titles and notes above it name fewer."""
    filled = [{column for column, cell in enumerate(cells) if cell.strip()} for _, cells in sample]
    later = filled[len(filled) // 2 :]
    used = {column for column, rows in Counter(chain(*later)).items() if 2 * rows > len(later)} - {0}
    at = next((at for at, columns in enumerate(filled) if columns >= used), 0)
    line, cells = sample[at]
    if value := value_among_names(cells, [row for _, row in sample[at + 1 :]], titled=at > 0):
        raise InputError(f"no row gives every column a name; line {line} holds the value {value!r:.40}; {_NO_HEADER}")
    if at and len(used) > 2 and len(used - filled[at - 1]) == 1:
        raise InputError(f"line {sample[at - 1][0]}: column {min(used - filled[at - 1]) + 1} has no name")
    return at


def header_names(header: Sequence[str], width: int) -> list[str]:
    """The names of `width` columns. One without a name is called as pandas calls it."""
    return [name.strip() or f"Unnamed: {at}" for at, name in enumerate([*header, *[""] * width][:width])]


def value_among_names(header: Sequence[str], rows: Sequence[Sequence[str]], titled: bool = False) -> str | None:
    """A cell which shows that `header` is a row of data: its cells are numbers, or recur in their columns."""
    names = {column: cell.strip() for column, cell in enumerate(header) if cell.strip()}
    if any(list(names.values()) == [str(first + at) for at in range(len(names))] for first in (0, 1)):
        return None
    numbers = [name for name in names.values() if _NUMBER.fullmatch(name)]
    if numbers and (titled or 2 * len(numbers) >= len(names) or not all(map(str.isdigit, numbers))):
        return numbers[0]
    below = {(column, cell.strip()) for row in rows if list(row) != list(header) for column, cell in enumerate(row)}
    values = [name for column, name in names.items() if (column, name) in below or name in numbers]
    return values[0] if len(values) > max(len(names) / 2, 1) else None


def refuse_misread_frame(columns: Sequence[tuple[str, Column]]) -> None:
    """The marks that a file leaves on a frame if it was read with the wrong separator, or has no header."""
    names = [name for name, _ in columns]
    if len(names) == 1 and re.search(r"[\t;,|]", names[0]):
        raise InputError(f"the only column is named {names[0]!r:.60}; read the file with its separator")
    heads = [map(str, column[:SAMPLED_ROWS].to_pylist()) for _, column in columns]
    if value := value_among_names(names, list(zip(*heads, strict=True))):
        raise InputError(f"a column is named {value!r:.40}; read a file with no header as such; {_NO_HEADER}")


def unnamed_columns(sheet: Sheet, columns: Mapping[str, Column]) -> list[str]:
    """The margins among the sheet's tidy `columns`. A value in one is refused."""
    unnamed = [name for name in columns if _UNNAMED.fullmatch(name)]
    for name in unnamed:
        why = "is in a column with no name; name or --drop it, or skip the title above the header"
        sheet.refuse(name, columns[name].is_valid(), why)
    return unnamed


def other_rows(columns: Mapping[str, Column]) -> dict[str, NDArray[np.bool_]]:
    """The rows [N] of tidy `columns` that are no objects, by their kind."""
    filled = sum(np.asarray(column.is_valid(), np.int64) for column in columns.values())
    found = {"empty rows": np.asarray(filled == 0)}
    first = next(iter(columns.values()))
    if len(columns) > 1 and all(map(is_text, columns.values())):
        echoes = (pc.equal(column, name).fill_null(False) for name, column in columns.items())
        found["repeats of the header"] = np.asarray(reduce(pc.and_, echoes))
    if len(columns) > 1 and is_text(first) and (alone := (filled == 1) & np.asarray(first.is_valid())).any():
        named_elsewhere = pc.is_in(first, first.filter(~alone))
        notes = pc.and_not(pc.match_substring_regex(first, NOTE), named_elsewhere).fill_null(False)
        found["rows with only a note"] = alone & np.asarray(notes)
    return found


def refuse_totals(sheet: Sheet, columns: Mapping[str, Column]) -> None:
    """A last row that begins with a word such as `Total`, which its column holds nowhere else."""
    first = next(column for column in columns.values() if column[-1].is_valid)
    if is_text(first) and _TOTAL.fullmatch(word := first[-1].as_py()) and pc.equal(first, word).true_count == 1:
        raise InputError(f"{sheet.place(sheet.height - 1)} is a row of totals ({word!r}), not an object; delete it")
