"""A chunk as one row of Arrow. All such blocks have one schema, whatever attributes their scenes have."""

import json
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from lcm.data.splits import Places
from lcm.perception.regions.measurement import FIELDS
from pipelines.data.chunk import Chunk, Column, Truth
from pipelines.shards.problems import Problem

_WORDS, _INTEGERS, _NUMBERS = (pa.large_list(item) for item in (pa.string(), pa.int64(), pa.float64()))
_COLUMN = pa.struct({"values": _NUMBERS, "categories": _WORDS})
_IMAGES, _MASK = (pa.struct({"values": pa.large_list(item), "shape": _INTEGERS}) for item in (pa.uint8(), pa.int32()))
_PLAIN = {
    "shard": pa.string(),
    "keys": _WORDS,
    "groups": _WORDS,
    "instances": pa.large_list(pa.large_binary()),
    **dict.fromkeys(("pictured", "annotated", "regional", "checksum"), pa.int64()),
}
SCHEMA = pa.schema(
    {
        **_PLAIN,
        "span": _INTEGERS,
        "places": pa.struct({"identity": _INTEGERS, "group": _INTEGERS, "time": _NUMBERS, "position": _INTEGERS}),
        "count": _INTEGERS,
        **dict.fromkeys(("labels", "regimes"), _COLUMN),
        **dict.fromkeys(("attributes", "scene_attributes"), pa.map_(pa.string(), _COLUMN)),
        "intervened": pa.map_(pa.string(), _INTEGERS),
        "images": _IMAGES,
        "sizes": pa.large_list(_INTEGERS),
        "regions": _NUMBERS,
        "truth": pa.large_list(pa.struct({"record": pa.large_string(), "mask": _MASK})),
        "problems": pa.large_list(pa.struct(dict.fromkeys(Problem.model_fields, pa.string()))),
        "ignored": pa.map_(pa.string(), pa.int64()),
    }
)


def to_block(chunk: Chunk | Problem) -> pa.Table:
    """The row of an unusable shard has `problems` alone."""
    if isinstance(chunk, Problem):
        return pa.Table.from_pylist([{"problems": [chunk.model_dump()]}], SCHEMA)
    row = vars(chunk) | {
        "span": [chunk.span.start, chunk.span.stop],
        "images": _flat(chunk.images),
        "regions": None if chunk.regions is None else chunk.regions.ravel(),
        "truth": None if chunk.truth is None else [(json.dumps(record), _flat(mask)) for record, mask in chunk.truth],
        "problems": [problem.model_dump() for problem in chunk.problems],
    }
    return pa.Table.from_pylist([row], SCHEMA)


def from_block(block: pa.Table) -> Chunk | Problem:
    """The first row. Its images are not copied."""
    row = {name: block[name][0] for name in SCHEMA.names}
    problems = [Problem(**problem) for problem in row["problems"].as_py()]
    if not row["shard"].is_valid:
        return problems[0]
    truth = [Truth(json.loads(each["record"].as_py()), _shaped(each["mask"])) for each in row["truth"].values or ()]
    return Chunk(
        **{name: row[name].as_py() for name in _PLAIN},
        span=range(*row["span"].as_py()),
        places=Places._make(map(_array, row["places"].values())),
        count=_array(row["count"]),
        labels=_column(row["labels"]),
        regimes=_column(row["regimes"]) if row["regimes"].is_valid else None,
        attributes=_columns(row["attributes"]),
        scene_attributes=_columns(row["scene_attributes"]),
        intervened=dict(row["intervened"].as_py()),
        images=_shaped(row["images"]),
        sizes=[size and tuple(size) for size in row["sizes"].as_py()],
        regions=_array(row["regions"]).reshape(-1, FIELDS) if row["regions"].is_valid else None,
        truth=truth if row["truth"].is_valid else None,
        problems=problems,
        ignored=Counter(dict(row["ignored"].as_py())),
    )


def _flat(array: Any) -> tuple[Any, tuple[int, ...]] | None:
    return None if array is None else (array.ravel(), array.shape)


def _shaped(cell: pa.StructScalar) -> Any:
    return cell["values"].values.to_numpy().reshape(cell["shape"].as_py()) if cell.is_valid else None


def _array(cell: pa.LargeListScalar) -> Any:
    return np.array(cell.values)


def _column(cell: pa.StructScalar) -> Column:
    return Column(_array(cell["values"]), tuple(cell["categories"].as_py()))


def _columns(cell: pa.MapScalar) -> dict[str, Column]:
    return {entry["key"].as_py(): _column(entry["value"]) for entry in cell.values}
