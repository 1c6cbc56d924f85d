"""`lcm import table`: a file with one row per object, as shards in the order of its scenes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from lcm.data.frames.table import ObjectTable, read_frame, read_sheet
from lcm.errors import InputError
from pipelines.importers.base import Conversion, read_whole
from pipelines.importers.delimited import read_text
from pipelines.importers.options import Options
from pipelines.importers.workbook import SIGNATURES, read_workbook
from pipelines.shards.finding import find_files
from pipelines.shards.publish import Sample

_SHARD_SCENES = 10_000
_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")


def convert(source: str, options: Options) -> Conversion:
    files = find_files(source, lambda name: name.endswith(_ENDINGS))
    if len(files) != 1:
        raise InputError(f"{source}: name one CSV, TSV, Parquet or Excel file; {len(files)} are here")
    data = read_whole(files[0])
    try:
        table = _read(data, options)
    except InputError as error:
        raise InputError(f"{files[0].url}: {error}") from None
    parts = (table[first : first + _SHARD_SCENES] for first in range(0, len(table), _SHARD_SCENES))
    return Conversion(files, ((len(part), partial(_samples, part)) for part in parts), len(table), table.left_out)


def _read(data: bytes, options: Options) -> ObjectTable:
    if data.startswith(SIGNATURES):
        return read_sheet(read_workbook(data, options), options)
    if not data.startswith(b"PAR1"):
        return read_sheet(read_text(data, options), options)
    try:
        frame = pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"the Parquet file is damaged: {error}") from None
    return read_frame(frame, options)


def _samples(table: ObjectTable) -> Iterator[Sample]:
    attributes, set_aside, starts = _records(table.attributes), _records(table.set_aside), table.starts.tolist()
    labels = [None] * len(attributes) if table.labels is None else table.labels.to_pylist()
    objects: list[dict[str, Any]] = [
        {"attributes": row} if label is None else {"label": label, "attributes": row}
        for label, row in zip(labels, attributes, strict=True)
    ]
    for name, marked in table.intervened.items():
        for row in marked.nonzero()[0]:
            objects[row].setdefault("intervened", []).append(name)
    regimes = None if table.regimes is None else table.regimes.to_pylist()
    times = None if table.times is None else table.times.tolist()
    fields = {"scene": _records(table.scene_attributes), "group": table.groups, "time": times, "regime": regimes}
    for at, key in enumerate(table.keys):
        rows = slice(starts[at], starts[at + 1])
        truth: dict[str, Any] = {"objects": objects[rows]}
        for name, values in fields.items():
            if values and values[at] is not None:
                truth[name] = values[at]
        yield Sample(key, truth, record=truth | {"set_aside": set_aside[rows]} if set_aside else None)


def _records(columns: dict[str, pa.Array]) -> list[dict[str, Any]]:
    return pa.table(columns).to_pylist()
