"""Shards as a source of Ray Data. Importing Ray Data takes seconds, which work on slight data does not wait for."""

import heapq
import logging
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from pipelines.data.blocks import to_block
from pipelines.data.decoding import Piece, Reading, read_piece
from pipelines.ray_internals import hasten_data
from pipelines.resources import cores, embedded

_TASK_BYTES = 2**28


class ShardDatasource(ray.data.Datasource):
    """A task for each group of pieces."""

    def __init__(self, reading: Reading, groups: Sequence[Sequence[Piece]]) -> None:
        super().__init__()
        self._reading, self._groups = reading, groups

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None, input_files=None)
        return [ray.data.ReadTask(partial(_read, self._reading, group), unknown) for group in self._groups]


def read_chunks(reading: Reading, groups: Sequence[Sequence[Piece]], most_tasks: int | None = None) -> ray.data.Dataset:
    """A row for each chunk, as `blocks.py` lays it out."""
    limit = most_tasks or (cores() if embedded() or not cpus_each() else len(groups))
    return ray.data.read_datasource(
        ShardDatasource(reading, groups),
        override_num_blocks=len(groups),
        compute=ray.data.TaskPoolStrategy(size=min(limit, len(groups))),
        num_cpus=cpus_each(),
    )


def cpus_each() -> int:
    """What a worker or a trial asks for reserves no CPU: none may be left, and it waits for the work anyway."""
    context = ray.get_runtime_context()
    return int(context.get_task_id() is None and context.get_actor_id() is None)


def stream(dataset: ray.data.Dataset) -> Generator[ray.ObjectRef, None, None]:
    """Execute, with a block for each row as soon as it is made. Ray Data would hold rows back to join them."""
    hasten_data()
    logging.getLogger("ray.data").setLevel(logging.getLogger("ray").getEffectiveLevel())
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset.context.target_max_block_size = 1
    for bundle in dataset.iter_internal_ref_bundles():
        yield from (block for block, facts in zip(bundle.block_refs, bundle.metadata, strict=True) if facts.num_rows)


def balanced(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Groups of about equal size, a multiple of the cores in number. A core idles up to 0.1 s between two tasks."""
    count = min(len(pieces), cores() * (1 + sum(piece.size for piece in pieces) // (cores() * _TASK_BYTES)))
    groups: list[tuple[int, list[int]]] = [(0, []) for _ in range(count)]
    for number in sorted(range(len(pieces)), key=lambda number: -pieces[number].size):
        total, group = groups[0]
        heapq.heapreplace(groups, (total + pieces[number].size + 1, [*group, number]))
    return [[pieces[number] for number in group] for group in sorted(sorted(group) for _, group in groups)]


def _read(reading: Reading, pieces: Sequence[Piece]) -> Iterator[pa.Table]:
    for piece in pieces:
        yield from map(to_block, read_piece(reading, piece))
