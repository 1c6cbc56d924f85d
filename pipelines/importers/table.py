"""CSV, TSV or Parquet with one row per object. Without a scene column, each row is a scene."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from numpy.typing import NDArray

from lcm.errors import InputError
from pipelines.importers.base import (
    LIMITS,
    Conversion,
    blaming,
    choose_field,
    make_key,
    make_object,
    read_whole,
)
from pipelines.importers.cells import as_words, read_values
from pipelines.importers.delimited import read_sheet
from pipelines.importers.options import Options
from pipelines.shards.finding import find_files
from pipelines.shards.problems import Damage
from pipelines.shards.publish import Job, Sample

_SCENE_NAMES = ("scene", "sceneid", "scenename", "sceneindex", "sceneno", "scenenumber", "imageid", "image")
_LABEL_NAMES = ("label", "class")
_ROW_NUMBERS = re.compile(r"Unnamed: 0|__index_level_0__")
_SHARD_SCENES = 10_000
_CONVINCING_ROWS = 30


class _Objects(NamedTuple):
    values: pa.Table
    label: str | None
    scenes: pa.ChunkedArray | None
    lines: Sequence[int]


def convert(source: str, options: Options) -> Conversion:
    files = find_files(source, lambda name: name.endswith((".csv", ".tsv", ".parquet")))
    if len(files) != 1:
        raise InputError(f"{source}: name one CSV, TSV or Parquet file; {len(files)} are here")
    data, url = read_whole(files[0]), files[0].url
    with blaming(url):
        table = (_read_parquet if data.startswith(b"PAR1") else _read_text)(data, options, url)
        if not 0 < table.values.num_columns - bool(table.label) <= LIMITS.max_attributes:
            raise Damage(f"a table needs between 1 and {LIMITS.max_attributes} columns of attributes")
        keys, owners = _scenes(table)
    order = np.argsort(owners, kind="stable")
    starts = np.searchsorted(owners[order], np.arange(len(keys) + 1))
    values = table.values.take(order)
    shared = [name for name in values.column_names if name != table.label and _is_shared(values[name], starts)]
    shared = shared if len(shared) < values.num_columns - bool(table.label) else []
    return Conversion(files, _jobs(values, keys, starts, table.label, shared), len(keys))


def _read_text(data: bytes, options: Options, url: str) -> _Objects:
    sheet = read_sheet(data)
    scene, label, others = _roles(sheet.columns, options, url)
    columns = read_values(sheet, others, options.decimal)
    if label:
        columns[label] = _without_zero_decimals(as_words(sheet.columns[label]))
    scenes = _without_zero_decimals(pc.utf8_trim_whitespace(sheet.columns[scene])) if scene else None
    return _Objects(pa.table(columns), label, scenes, sheet.lines)


def _read_parquet(data: bytes, options: Options, url: str) -> _Objects:
    try:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        raise Damage(f"the Parquet file is damaged: {error}") from None
    scene, label, others = _roles(table.column_names, options, url)
    columns = {name: _plain(name, table[name]) for name in [*others, *filter(None, [label])]}
    scenes = pc.cast(table[scene], pa.string()) if scene else None
    return _Objects(pa.table(columns), label, scenes, range(1, len(table) + 1))


def _roles(names: Iterable[str], options: Options, url: str) -> tuple[str | None, str | None, list[str]]:
    """The scene column, the label column and the others."""
    names = [name for name in names if not _ROW_NUMBERS.fullmatch(name)]
    plain = {re.sub(r"[\W_]", "", name).casefold(): name for name in reversed(names)}
    scene, label = (
        choose_field(given, names, flag, url) if given else next((plain[name] for name in usual if name in plain), None)
        for given, flag, usual in ((options.scene, "--scene", _SCENE_NAMES), (options.label, "--label", _LABEL_NAMES))
    )
    return scene, label, sorted(name for name in names if name not in (scene, label))


def _plain(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A Parquet column in a type that JSON has."""
    if pa.types.is_dictionary(column.type):
        column = pc.cast(column, column.type.value_type)
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        column = pc.cast(column, pa.float64())
        if (row := pc.index(pc.is_inf(column), True).as_py()) >= 0:
            raise Damage(f"row {row + 1}, column {name!r}: the value is infinite")
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_integer(column.type) or pa.types.is_nested(column.type):
        return column
    return pc.cast(column, pa.string())


def _without_zero_decimals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spreadsheets turn the name 12 into 12.0."""
    if pc.all(pc.match_substring_regex(column, r"^-?\d+([.,]0)?$|^-?\d+\.00$")).as_py():
        return pc.replace_substring_regex(column, r"[.,]0+$", "")
    return column


def _scenes(table: _Objects) -> tuple[list[str], NDArray[np.int64]]:
    """The keys, and for each row the index of its own."""
    if table.scenes is None:
        return [f"{row:09d}" for row in range(len(table.values))], np.arange(len(table.values))
    if (row := pc.index(pc.equal(pc.fill_null(table.scenes, ""), ""), True).as_py()) >= 0:
        raise Damage(f"line {table.lines[row]} names no scene")
    coded = pc.utf8_normalize(table.scenes, "NFC").combine_chunks().dictionary_encode()
    names, owners = coded.dictionary.to_pylist(), coded.indices.to_numpy().astype(np.int64)
    sizes = np.bincount(owners)
    if sizes.max(initial=0) > LIMITS.max_objects:
        raise Damage(f"the scene {names[sizes.argmax()]!r} has {sizes.max():,} rows; the limit is {LIMITS.max_objects}")
    return [make_key(name) for name in names], owners


def _is_shared(column: pa.ChunkedArray, starts: NDArray[np.int64]) -> bool:
    """Whether a column is the same throughout each scene, more often than chance would have it: a scene attribute."""
    if pa.types.is_nested(column.type) or column.null_count == len(column):
        return False
    codes = column.combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    if (codes != np.repeat(codes[starts[:-1]], np.diff(starts))).any():
        return False
    chance_to_differ = 1 - ((np.bincount(codes) / len(codes)) ** 2).sum()
    return (len(codes) - len(starts) + 1) * chance_to_differ >= _CONVINCING_ROWS


def _jobs(
    values: pa.Table, keys: list[str], starts: NDArray[np.int64], label: str | None, shared: list[str]
) -> Iterator[tuple[int, Job]]:
    for first in range(0, len(keys), _SHARD_SCENES):
        names, bounds = keys[first : first + _SHARD_SCENES], starts[first : first + _SHARD_SCENES + 1]
        rows = values.take(np.arange(bounds[0], bounds[-1]))
        yield len(names), partial(_samples, rows, names, (bounds - bounds[0]).tolist(), label, shared)


def _samples(
    values: pa.Table, keys: list[str], starts: list[int], label: str | None, shared: list[str]
) -> Iterator[Sample]:
    of_objects, of_scenes = values.drop_columns(shared).to_pylist(), values.select(shared).to_pylist()
    for key, start, end in zip(keys, starts, starts[1:], strict=False):
        with blaming(f"scene {key!r}"):
            objects = [make_object(row, label) for row in of_objects[start:end]]
        yield Sample(key, {"objects": objects} | ({"scene": of_scenes[start]} if shared else {}))
