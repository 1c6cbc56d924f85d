"""A sheet of an Excel workbook as columns."""

import io
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from lcm.data.frames.layout import SAMPLED_ROWS, find_header, header_names
from lcm.data.frames.options import TableOptions
from lcm.data.frames.sheet import Sheet, by_name
from lcm.errors import InputError

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
"""How .xlsx files begin, and how .xls files do."""


def read_workbook(data: bytes, options: TableOptions) -> Sheet:
    """A formula gives its stored result, and cells that are merged downwards each hold the value."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheet = _choose_sheet(book, options.sheet)
        rows: list[Any] = sheet.to_python(preserve_errors=True)
        merged = sheet.merged_cell_ranges
    except CalamineError as error:
        raise InputError(f"this is no Excel workbook, or a damaged one: {error}") from None
    top, left = sheet.start or (0, 0)
    for (first, column), (last, _) in merged or ():
        if first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    names, start, above = list(options.columns), 0, 0
    if not names:
        texts = ((top + at + 1, list(map(_text, row))) for at, row in enumerate(rows[:SAMPLED_ROWS]))
        if not (sample := [(line, cells) for line, cells in texts if "".join(cells).strip()]):
            raise InputError(f"the sheet {sheet.name!r} is empty")
        line, header = sample[above := find_header(sample)]
        names, start = header_names(header, sheet.width), line - top
    if len(names) != sheet.width:
        raise InputError(f"--columns gives {len(names)} names for {sheet.width} columns")
    columns = [_column([row[at] for row in rows[start:]]) for at in range(sheet.width)]
    lines = top + 1 + np.arange(start, len(rows))
    left_out = {"rows above the header": above, f"sheets other than {sheet.name!r}": len(book.sheet_names) - 1}
    return Sheet(by_name(zip(names, columns, strict=True)), lines, left_out=left_out)


def _choose_sheet(book: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    """The `wanted` one, or else the only visible one that holds anything, or any number."""
    load = partial(book.get_sheet_by_name, load_merged_cells=True)
    if wanted in book.sheet_names:
        return load(str(wanted))
    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    sheets = [load(each.name) for each in book.sheets_metadata if (each.typ, each.visible) == shown]
    if not (filled := [sheet for sheet in sheets if sheet.height]):
        raise InputError("the workbook is empty")
    tables = [sheet for sheet in filled if float in map(type, chain(*sheet.to_python(nrows=SAMPLED_ROWS)))] or filled
    if wanted or len(tables) > 1:
        raise InputError(f"give --sheet, with one of {', '.join(repr(sheet.name) for sheet in filled):.300}")
    return tables[0]


def _column(cells: list[Any]) -> pa.Array:
    """Numbers stay numbers, so that no decimal mark is in question. Anything else is the text of a CSV file."""
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array(map(_text, cells), pa.string())


def _text(cell: Any) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
