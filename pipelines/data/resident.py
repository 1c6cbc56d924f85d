"""Batches from data that was decoded once into the object store. The workers and trials of a node share its pixels."""

from collections import defaultdict

from ray.exceptions import RayError

from lcm.data.sources import SplitSource
from pipelines.data.chunk import Chunk
from pipelines.data.decoding import Piece, read_piece, undamaged
from pipelines.data.ingest import Stored
from pipelines.data.table import Table
from pipelines.data.tasks import fetch

_FIRST_WAIT, _LATER_WAIT = 20.0, 0.5


class ResidentSource(SplitSource):
    def __init__(self, data: Stored, rank: int, workers: int) -> None:
        table = Table(_chunks(data), data.schema, data.slots)
        super().__init__(table.places, table.take, rank, workers)


def _chunks(data: Stored) -> list[Chunk]:
    """Ray rebuilds what a lost node held, if it has a CPU free. What does not come in time is read again here."""
    chunks: dict[tuple[int, int], Chunk] = {}
    lost: dict[int, list[range]] = defaultdict(list)
    for stretch in data.stretches:
        if stretch.span and stretch.block is not None:
            try:
                chunks[stretch.shard, stretch.span.start] = fetch(stretch.block, _LATER_WAIT if lost else _FIRST_WAIT)
            except RayError:
                lost[stretch.shard].append(stretch.span)
    for shard, spans in lost.items():
        for chunk in read_piece(data.reading, Piece(data.shards[shard], shard, spans=tuple(spans))):
            chunk = undamaged(chunk)
            chunks[shard, chunk.span.start] = chunk
    return [chunks[place] for place in sorted(chunks)]
