"""CSV and its relatives as columns of text. The first rows give the separator and the header, and Arrow the rest."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from lcm.data.frames.layout import NOTE, SAMPLED_ROWS, Row, find_header, header_names
from lcm.data.frames.options import TableOptions
from lcm.data.frames.sheet import Sheet, by_name
from lcm.errors import InputError
from pipelines.importers.base import MOST_ANNOTATION_BYTES

_SEPARATORS = "\t;,|"
_SAMPLED_CHARACTERS = 2**22
_BLOCK_BYTES = 2**24
"""Arrow refuses a row that is longer than its block."""


def read_text(data: bytes, options: TableOptions) -> Sheet:
    text = _decode(data, options.encoding)
    separator = _find_separator(text)
    if separator == " ":
        text = re.sub(r"(?m)^[ \t]*# ?|^ | $", "", re.sub(r"[ \t]{2,}|\t", " ", text))
    if '"' in text:
        _refuse_stray_quote(text, separator)
        text = re.sub(f'(?:^|(?<=[{separator}\n])) +"', '"', text) if ' "' in text else text
    if not (sample := _sample(text, separator)):
        raise InputError("the file is empty")
    names, top, width = list(options.columns), 0, _commonest_width(sample)[0]
    if not names:
        candidates = [row for row in sample if separator != " " or len(row[1]) <= width]  # A title has many words.
        top, names = candidates[find_header(candidates)]
    elif len(names) < len(first := [cell for cell in sample[0][1] if cell.strip()]):
        raise InputError(f"--columns gives {len(names)} names for the {len(first)} cells of line {sample[0][0]}")
    named = max(at + 1 for at, name in enumerate(names) if name.strip() or not at)
    columns, lines = _read_rows(text, separator, top, named, max(width, named))
    above = {"lines above the header": sum(line < top for line, _ in sample)}
    return Sheet(by_name(zip(header_names(names, len(columns)), columns, strict=True)), lines, "line", separator, above)


def _decode(data: bytes, encoding: str | None) -> str:
    """The text, with every line end as a line feed."""
    stream = gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(b"\x1f\x8b") else io.BytesIO(data)
    advice = "give its --encoding, such as cp1252 or utf-16, or save it as CSV UTF-8"
    try:
        text = io.TextIOWrapper(stream, encoding or "utf-8").read(MOST_ANNOTATION_BYTES)
    except UnicodeError:
        raise InputError(f"this is not Parquet, a workbook or {encoding or 'UTF-8'} text; {advice}") from None
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not known") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the gzip file is damaged: {error}") from None
    if len(text) == MOST_ANNOTATION_BYTES:
        raise InputError(f"over {MOST_ANNOTATION_BYTES >> 30} GB once unpacked; split it, and import each part")
    if "\0" in text[:4]:
        raise InputError(f"this is not {encoding or 'UTF-8'} text; {advice}")
    return text.lstrip("\ufeff").rstrip("\0\x1a\n") + "\n"


def _sample(text: str, separator: str) -> list[Row]:
    """The first rows that are not blank."""
    reader = csv.reader(io.StringIO(text[:_SAMPLED_CHARACTERS]), delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    with suppress(csv.Error):
        for cells in reader:
            rows += [(reader.line_num, cells)] if "".join(cells).strip() else []
            if len(rows) == SAMPLED_ROWS:
                break
    return rows


def _commonest_width(sample: list[Row]) -> tuple[int, int]:
    """The number of cells, above one, that most rows have, and how many rows have it."""
    return max(Counter(len(cells) for _, cells in sample if len(cells) > 1).most_common(1), default=(1, 0))


def _find_separator(text: str) -> str:
    """The one that cuts most rows into the same number of cells.

    Spaces are also found within cells. They separate only if nothing else does, or if every comma is a decimal mark.
    """
    fits = {separator: _commonest_width(_sample(text, separator))[1] for separator in _SEPARATORS}
    best = max(fits, key=lambda separator: fits[separator])
    spaced = _sample(re.sub(r"(?m)[ \t]+$", "", text[: _SAMPLED_CHARACTERS // 16]).replace("\t", " "), " ")
    words, fit = " ".join(cell for _, cells in spaced for cell in cells), _commonest_width(spaced)[1]
    decimal_commas = best == "," and not re.search(r"\D,|,\D", words)
    if 2 * fit <= len(spaced) or fit <= fits[best] or not (len(spaced[0][1]) > 1 or re.search(r" -?\d", words)):
        return best
    return " " if 2 * fits[best] < fit or decimal_commas else best


def _refuse_stray_quote(text: str, separator: str) -> None:
    """Arrow would read on to the next quote, and take whole rows for one cell."""
    cell = rf'(?: *+"(?:[^"]++|"")*+"|(?! *")[^{separator}\n]*+)[{separator}\n]'
    if (sound := re.match(f"(?:{cell})*+", text)) and sound.end() < len(text):
        line = text.count("\n", 0, sound.end()) + 1
        raise InputError(f"line {line}: a quote is out of place, or is never closed")


def _read_rows(text: str, separator: str, top: int, named: int, width: int) -> tuple[list[pa.Array], NDArray[np.int64]]:
    """The `width` columns below line `top`, and the line [N] of each row. A row must reach the `named` columns."""
    odd: dict[int, list[str]] = {}

    def collect(row: pyarrow.csv.InvalidRow) -> str:
        odd[row.number - 1] = next(csv.reader([row.text], delimiter=separator), [])
        return "skip"

    body = text.split("\n", top)[-1].encode()
    if not body.strip():
        raise InputError("the table has no rows below its header")
    places = [str(at) for at in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=places, use_threads=False, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=collect
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"the table cannot be read: {error}") from None
    if odd:
        padded = pa.table([[(cells + [""] * width)[at] for cells in odd.values()] for at in range(width)], table.schema)
        regular = np.setdiff1d(np.arange(len(table) + len(odd)), list(odd))
        table = pa.concat_tables([table, padded]).take(np.argsort([*regular, *odd]))
    columns = [column.combine_chunks() for column in table.columns]
    lines = top + 1 + np.arange(len(table))
    if body.count(b"\n") > len(table):
        breaks = sum(pc.count_substring(column, "\n").to_numpy() for column in columns)
        lines += np.cumsum(breaks) - breaks
    for row, cells in odd.items():
        note = len(cells) == 1 and re.search(NOTE, cells[0].strip())
        if "".join(cells[named:]).strip() or (len(cells) < named and "".join(cells).strip() and not note):
            raise InputError(f"line {lines[row]} has {len(cells)} cells, which do not fit the {named} columns' names")
    return columns, lines
