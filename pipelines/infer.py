"""`lcm infer`: a scene graph for every scene, as Parquet files."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

import lcm
from lcm.errors import InputError
from lcm.loading import resolve_run
from lcm.model import Model
from lcm.shift import Summary
from pipelines import storage
from pipelines.applying import apply_models
from pipelines.data.mapping import Batch
from pipelines.data.settings import DataSettings
from pipelines.run_settings import Device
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


def infer(
    run: str, data: str, out: str, settings: DataSettings, allow_unlike: bool = False, device: Device = "auto"
) -> Inferred:
    """Write the files under `out`, where they appear only once every scene has been read.

    `out` must be new or empty, or hold what the same model wrote for the same data. Data that is unlike the
    training data is refused, unless `allow_unlike`.
    """
    storage.probe(run)
    storage.probe(out)
    model, shards, out = lcm.load(run), list_shards(data), storage.absolute(out)
    stored = RunFolder(resolve_run(run)).model_bytes()
    record = {"format": 1, "model": hashlib.sha256(stored).hexdigest(), "data": fingerprint(shards)}
    fresh = _claim(out, record)
    staging = storage.join(out, STAGING)
    storage.remove(staging)
    try:
        mapped = apply_models(partial(_write_piece, staging), [model], shards, settings, device=device)
        if not allow_unlike:
            sum((summary for _, summary in mapped.results), Summary()).refuse_unlike(model, data, "--allow-unlike")
    except InputError:  # The mended data may then go to the same `out`.
        for name in (STAGING, RECORD) if fresh else (STAGING,):
            storage.remove(storage.join(out, name))
        raise
    _move_into_place(staging, out)
    skipped = [problem.model_dump() for problem in mapped.skipped]
    scenes = sum(count for count, _ in mapped.results)
    storage.write(storage.join(out, RECORD), json.dumps(record | {"scenes": scenes, "skipped": skipped}).encode())
    return Inferred(out, scenes, len(skipped))


def _claim(out: str, record: dict[str, object]) -> bool:
    """Whether `out` was empty."""
    url = storage.join(out, RECORD)
    earlier = storage.read_optional(url)
    if earlier is None and storage.children(out):
        raise InputError(f"{out} is not empty; choose another --out")
    if earlier is not None and not record.items() <= json.loads(earlier).items():
        raise InputError(f"{out} holds the scene graphs of another model or other data; choose another --out")
    if earlier is None:
        storage.write(url, json.dumps(record).encode())
    return earlier is None


def _write_piece(folder: str, models: list[Model], name: str, batches: Iterator[Batch]) -> tuple[int, Summary]:
    (model,) = models
    sink, writer, count, summary = pa.BufferOutputStream(), None, 0, Summary()
    for batch in batches:
        inference = model.infer(scenes := batch.scenes.to(model.device))
        summary += Summary.of(scenes, inference, model.reference, batch.sizes)
        table = scene_table(batch, inference, model.found, model.graph.predicates)
        writer = writer or pq.ParquetWriter(sink, table.schema, compression="zstd")
        writer.write_table(table)
        count += len(table)
    if writer is not None:
        writer.close()
        storage.write(storage.join(folder, f"{name}.parquet"), sink.getvalue().to_pybytes())
    return count, summary


def _move_into_place(staging: str, out: str) -> None:
    """Earlier files go first, since a cluster of another size cuts the same data into other pieces."""
    for name in storage.children(out):
        if name.endswith(".parquet") and name[0].isdigit():
            storage.remove(storage.join(out, name))
    for name in storage.children(staging):
        if name.endswith(".parquet"):
            storage.copy(storage.join(staging, name), storage.join(out, name))
    storage.remove(staging)
