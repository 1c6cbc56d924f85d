"""CSV and its relatives as columns of text: finding the separator and the header."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

import pyarrow as pa

from lcm.data.frames.sheet import Sheet
from pipelines.shards.problems import Damage

_SEPARATORS = "\t;,|"
_SAMPLED_ROWS, _BATCH_ROWS = 200, 20_000
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average)\W*", re.IGNORECASE)

Row = tuple[int, list[str]]
"""A line number and the cells."""


def read_text(data: bytes) -> Sheet:
    separator = max(_SEPARATORS, key=lambda candidate: _fit(data, candidate))
    rows = _rows(data, separator, strict=True)
    sample = list(islice(rows, _SAMPLED_ROWS))
    at = _find_header(sample)
    header = [unicodedata.normalize("NFC", name.strip()) for name in sample[at][1]]
    named = {name: column for column, name in enumerate(header) if name}
    if repeated := [name for name, times in Counter(header).items() if name and times > 1]:
        raise Damage(f"line {sample[at][0]}: two columns are named {repeated[0]!r}")
    width = max(named.values()) + 1
    gaps = [column for column in range(1, width) if not header[column]]  # The first may be pandas' row numbers.
    pieces: dict[str, list[pa.Array]] = {name: [] for name in named}
    lines: list[int] = []
    body = chain(sample[at + 1 :], rows)
    while batch := list(islice(body, _BATCH_ROWS)):
        for line, cells in batch:
            if len(cells) < width or "".join(chain(cells[width:], (cells[gap] for gap in gaps))).strip():
                raise Damage(f"line {line} has {len(cells)} cells, which do not fit the header's {len(named)} names")
            lines.append(line)
        for name, column in named.items():
            pieces[name].append(pa.array([cells[column] for _, cells in batch], pa.string()))
        last = batch[-1][1]
    if not lines:
        raise Damage("the table has no rows below its header")
    columns = {name: pa.concat_arrays(arrays) for name, arrays in pieces.items()}
    first = next(iter(named))
    if _TOTAL.fullmatch(total := last[named[first]].strip()) and columns[first].to_pylist().count(total) == 1:
        raise Damage(f"line {lines[-1]} is a row of totals ({total!r}), not an object; delete it")
    return Sheet(columns, lines, separator)


def _rows(data: bytes, separator: str, strict: bool) -> Iterator[Row]:
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline="")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield reader.line_num, cells
    except UnicodeDecodeError:
        raise Damage("this is neither Parquet nor UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        if strict:
            raise Damage(f"line {reader.line_num}: a quote is out of place ({error})") from None


def _fit(data: bytes, separator: str) -> int:
    """How many rows the separator cuts into the same number of cells."""
    widths = Counter(len(cells) for _, cells in islice(_rows(data, separator, strict=False), _SAMPLED_ROWS))
    return max((rows for width, rows in widths.items() if width > 1), default=0)


def _find_header(sample: list[Row]) -> int:
    """The first row that names every column in use. Titles and notes above it name fewer."""
    if not sample:
        raise Damage("the file is empty")
    filled = [{column for column, cell in enumerate(cells) if cell.strip()} for _, cells in sample]
    later = filled[len(filled) // 2 :]
    used = {column for column, rows in Counter(chain(*later)).items() if 2 * rows > len(later)} - {0}
    at = next((at for at, columns in enumerate(filled) if columns >= used), 0)
    line, cells = sample[at]
    names = [cell.strip() for cell in cells if cell.strip()]
    counted = any(names == [str(number) for number in range(first, first + len(names))] for first in (0, 1))
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    if numbers and not counted and (at or 2 * len(numbers) >= len(names) or not all(map(str.isdigit, numbers))):
        raise Damage(f"no row gives every column a name; line {line} holds the number {numbers[0]}")
    if at and len(used) > 2 and len(used - filled[at - 1]) == 1:
        raise Damage(f"line {sample[at - 1][0]}: column {min(used - filled[at - 1]) + 1} has no name")
    return at
