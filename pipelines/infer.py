"""`lcm infer`: a scene graph for every scene, as Parquet files."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

import lcm
from lcm.errors import InputError
from lcm.loading import resolve_run
from lcm.model import Model
from pipelines import storage
from pipelines.applying import apply_models
from pipelines.data.mapping import Batch
from pipelines.data.settings import DataSettings
from pipelines.scene_table import scene_table
from pipelines.shards.listing import fingerprint, list_shards
from pipelines.training.folder import RunFolder

# Readers of Parquet folders pass over names that start with an underscore.
RECORD = "_inference.json"
STAGING = "_unfinished"


@dataclass(frozen=True)
class Inferred:
    url: str
    scenes: int
    skipped: int

    def __str__(self) -> str:
        note = f"; {self.skipped:,} bad scenes were skipped, as listed in {RECORD}" if self.skipped else ""
        return f"Wrote {self.scenes:,} scene graphs to {self.url}{note}"


def infer(run: str, data: str, out: str, settings: DataSettings) -> Inferred:
    """Write the files under `out`, where they appear only once every scene has been read.

    `out` must be new or empty, or hold what the same model wrote for the same data.
    """
    storage.probe(run)
    storage.probe(out)
    model, shards, out = lcm.load(run), list_shards(data), storage.absolute(out)
    stored = RunFolder(resolve_run(run)).model_bytes()
    record = {"format": 1, "model": hashlib.sha256(stored).hexdigest(), "data": fingerprint(shards)}
    _claim(out, record)
    staging = storage.join(out, STAGING)
    storage.remove(staging)
    mapped = apply_models(partial(_write_piece, staging), [model], shards, settings)
    _move_into_place(staging, out)
    skipped = [problem.model_dump() for problem in mapped.skipped]
    scenes = sum(mapped.results)
    storage.write(storage.join(out, RECORD), json.dumps(record | {"scenes": scenes, "skipped": skipped}).encode())
    return Inferred(out, scenes, len(skipped))


def _claim(out: str, record: dict[str, object]) -> None:
    url = storage.join(out, RECORD)
    earlier = storage.read_optional(url)
    if earlier is None and storage.children(out):
        raise InputError(f"{out} is not empty; choose another --out")
    if earlier is not None and not record.items() <= json.loads(earlier).items():
        raise InputError(f"{out} holds the scene graphs of another model or other data; choose another --out")
    if earlier is None:
        storage.write(url, json.dumps(record).encode())


def _write_piece(folder: str, models: list[Model], name: str, batches: Iterator[Batch]) -> int:
    (model,) = models
    device, predicates = model.device, model.graph.predicates
    tables = (
        scene_table(batch, model.infer(batch.scenes.to(device), reconstruct=False), model.found, predicates)
        for batch in batches
    )
    if (first := next(tables, None)) is None:
        return 0
    sink, scenes = pa.BufferOutputStream(), 0
    with pq.ParquetWriter(sink, first.schema, compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            scenes += len(table)
    storage.write(storage.join(folder, f"{name}.parquet"), sink.getvalue().to_pybytes())
    return scenes


def _move_into_place(staging: str, out: str) -> None:
    """Earlier files go first, since a cluster of another size cuts the same data into other pieces."""
    for name in storage.children(out):
        if name.endswith(".parquet") and name[0].isdigit():
            storage.remove(storage.join(out, name))
    for name in storage.children(staging):
        if name.endswith(".parquet"):
            storage.copy(storage.join(staging, name), storage.join(out, name))
    storage.remove(staging)
