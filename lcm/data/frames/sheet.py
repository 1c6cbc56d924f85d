"""Columns as a file or a data frame holds them, brought to three kinds: numbers, times and text."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import narwhals
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lcm.errors import InputError

type Column = pa.Array

MAX_OBJECTS, MAX_ATTRIBUTES, MAX_CATEGORIES = 255, 256, 4096
"""The defaults of `data.max_objects`, `data.max_attributes` and `data.max_words`."""


class Sheet(NamedTuple):
    """Columns [N] by name. `lines` [N] are the numbers by which the user knows the rows, as a `line` or a `row`."""

    columns: dict[str, Column]
    lines: NDArray[np.int64]
    line_word: str = "row"
    separator: str = ""
    left_out: Mapping[str, int] = {}

    @property
    def height(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.line_word} {self.lines[row]}"

    def refuse(self, name: str, wrong: Any, why: str) -> None:
        """Raise at the first row where `wrong` [N] is true, with its place and its cell of the column `name`."""
        if (row := pc.index(pa.array(wrong), True).as_py()) >= 0:
            raise InputError(f"{self.place(row)}, column {name!r}: {self.columns[name][row].as_py()!r:.60} {why}")


def by_name(columns: Iterable[tuple[str, Column]]) -> dict[str, Column]:
    """Names lose surrounding space. Two columns of one name are refused."""
    named = [(unicodedata.normalize("NFC", name.strip()), column) for name, column in columns]
    if repeated := [name for name, times in Counter(name for name, _ in named).items() if times > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}")
    return dict(named)


def frame_columns(frame: Any) -> list[tuple[str, Column]]:
    """The columns of a pandas, Polars or Arrow frame. The named levels of pandas' index are columns too."""
    if narwhals.dependencies.is_pandas_dataframe(frame):
        _refuse_values_in_index(frame)
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        columns = [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]
        return [(_joined(name), _from_pandas(column)) for name, column in columns]
    if not isinstance(frame, pa.Table | pa.RecordBatch):
        try:
            frame = narwhals.from_native(frame).lazy().collect().to_arrow()
        except (TypeError, AttributeError):
            raise InputError(f"a pandas, Polars or Arrow data frame is needed, not {type(frame).__name__}") from None
    return [(name, _whole(column)) for name, column in zip(frame.column_names, frame.columns, strict=True)]


def flattened(name: str, column: Column) -> Iterator[tuple[str, Column]]:
    """Lists and structs as one column for each part, `p_0` or `p_x`, and dictionaries as their values."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        yield from flattened(name, next(flattened(name, column.dictionary))[1].take(column.indices))
    elif kind == pa.uuid():
        yield name, pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
    elif isinstance(kind, pa.BaseExtensionType):
        yield from flattened(name, column.storage)
    elif pa.types.is_struct(kind):
        for field, part in zip(kind, column.flatten(), strict=True):
            yield from flattened(f"{name}_{field.name}", part)
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        starts, values = np.cumsum(lengths) - lengths, column.flatten()
        if lengths.max(initial=0) > MAX_ATTRIBUTES:
            raise InputError(f"column {name!r} holds lists of over {MAX_ATTRIBUTES} values; leave it out with --drop")
        for at in range(lengths.max(initial=0)):
            yield from flattened(f"{name}_{at}", values.take(pa.array(starts + at, mask=lengths <= at)))
    elif pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        numbers = column.cast(pa.float64())
        yield name, pc.if_else(pc.is_nan(numbers), None, numbers)
    else:
        if not is_readable(column):
            with suppress(pa.ArrowException):  # Truth values, other layouts of text, and bytes that are text.
                column = column.cast(pa.string())
        yield name, column


def is_text(column: Column) -> bool:
    return pa.types.is_string(column.type)


def is_readable(column: Column) -> bool:
    """Whether a flattened column holds numbers, times or text, and not bytes or the like."""
    kind = column.type
    return kind in (pa.string(), pa.float64()) or pa.types.is_integer(kind) or pa.types.is_temporal(kind)


def _refuse_values_in_index(frame: Any) -> None:
    """Where rows are longer than the header, `pandas.read_csv` moves their first cells into an index with no name."""
    unnamed = frame.size and frame.index.names[0] is None and frame.index.dtype.kind in "fO"
    if unnamed and (frame.index.nlevels > frame.shape[1] or frame.iloc[:, -1].isna().all()):
        raise InputError("the index holds the file's first cells; skip the title, or read with index_col=False")


def _whole(column: pa.Array | pa.ChunkedArray) -> Column:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _joined(name: Any) -> str:
    return "_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def _from_pandas(column: Any) -> Column:
    """What Arrow has no type for, such as numbers among text or periods, is the text that a CSV file would hold."""
    try:
        array = _whole(pa.array(column, from_pandas=True))
        if not isinstance(getattr(array.type, "value_type", array.type), pa.ExtensionType):
            return array
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    return pa.array([str(cell) for cell in column], pa.string(), mask=np.asarray(column.isna()))
