"""Batches from data that was decoded once into the object store. The workers and trials of a node share its pixels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from ray.exceptions import RayError

from lcm.data.scenes import Scenes
from lcm.data.splits import Part, rows_of, share_of
from pipelines.data.chunk import Chunk
from pipelines.data.decoding import Piece, read_piece, undamaged
from pipelines.data.table import Table
from pipelines.data.tasks import fetch

if TYPE_CHECKING:
    from pipelines.data.prepared import Prepared

_FIRST_WAIT, _LATER_WAIT = 20.0, 0.5


class ResidentSource:
    """Global batch n depends on the seed and n alone. It is the workers' shares, joined in rank order."""

    def __init__(self, data: Prepared, rank: int, workers: int) -> None:
        self._rank, self._workers = rank, workers
        self._table = Table(_chunks(data), data.schema, data.slots)
        self._by_identity = np.argsort(self._table.identity, kind="stable")  # So the stored order does not matter.

    def batches(self, size: int, seed: int, start: int) -> Iterator[Scenes]:
        rows = self._rows("train")
        share = share_of(size, self._rank, self._workers)

        @lru_cache(maxsize=2)
        def shuffled(epoch: int) -> NDArray[np.int64]:
            return np.random.default_rng([seed, epoch]).permutation(rows)

        for number in count(start):
            position, stop = number * size + share.start, number * size + share.stop
            taken = [rows[:0]]
            while position < stop and len(rows):
                epoch, offset = divmod(position, len(rows))
                taken.append(shuffled(epoch)[offset : offset + stop - position])
                position += len(taken[-1])
            yield self._table.take(np.concatenate(taken))

    def scan(self, part: Part, size: int) -> Iterator[Scenes]:
        rows = self._rows(part)[self._rank :: self._workers]
        for first in range(0, max(len(rows), 1), size):
            yield self._table.take(rows[first : first + size])

    def _rows(self, part: Part) -> NDArray[np.int64]:
        return self._by_identity[rows_of(part, self._table.identity[self._by_identity])]


def _chunks(data: Prepared) -> list[Chunk]:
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
        for chunk in read_piece(data.reading, Piece(data.shards[shard], spans=tuple(spans))):
            chunk = undamaged(chunk)
            chunks[shard, chunk.span.start] = chunk
    return [chunks[place] for place in sorted(chunks)]
