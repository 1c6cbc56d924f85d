"""Batches from data that was decoded once into the object store. The workers and trials of a node share its pixels."""

from collections import defaultdict
from collections.abc import Sequence

import ray
from ray.exceptions import RayError

from lcm.data.sources import Source, SplitSource
from pipelines.data.blocks import from_block
from pipelines.data.decoding import Piece, read_piece, undamaged
from pipelines.data.ingest import Stored
from pipelines.data.table import Table

_FIRST_WAIT, _LATER_WAIT = 20.0, 0.5


def resident_source(data: Stored, blocks: Sequence[ray.ObjectRef], rank: int, workers: int) -> Source:
    """Ray rebuilds what a lost node held, if it has a CPU free. What does not come in time is read again here."""
    chunks, patience = [], _FIRST_WAIT
    for block in blocks:
        try:
            chunks.append(undamaged(from_block(ray.get(block, timeout=patience))))
        except RayError:
            patience = _LATER_WAIT
    held, lost = {(chunk.shard, chunk.span) for chunk in chunks}, defaultdict(list)
    for shard, span, _ in data.stretches:
        if (data.shards[shard].url, span) not in held:
            lost[shard].append(span)
    for shard, spans in lost.items():
        chunks += map(undamaged, read_piece(data.reading, Piece(data.shards[shard], shard, spans=tuple(spans))))
    table = Table(sorted(chunks, key=lambda chunk: chunk.places.position[0]), data.schema, data.slots)
    return SplitSource(table.places, table.take, rank, workers)
