"""Batches from data that is too large to keep: Ray Data decodes it again in every epoch."""

import copy
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import count, groupby
from typing import NamedTuple

import numpy as np
import ray.data
from numpy.typing import NDArray

from lcm.data.scenes import Scenes
from lcm.data.splits import PARTS, Part, share_of
from lcm.errors import InputError
from pipelines.data.blocks import from_block
from pipelines.data.datasource import read_chunks, stream
from pipelines.data.decoding import Piece, undamaged
from pipelines.data.ingest import Stored
from pipelines.data.table import Table

_BYTES_IN_FLIGHT_PER_READER = 2**26


class _Claim(NamedTuple):
    """The `rows` that this worker owns, of the `scenes` that one chunk has in some part."""

    shard: int
    span: range
    scenes: int
    rows: range


class _Window(NamedTuple):
    table: Table
    rows: NDArray[np.int64]


class StreamingSource:
    """Each worker owns an equal run of the scenes, wherever the shards end.

    In each epoch it shuffles its shards, the chunks of each, and then the scenes of each window of chunks. The order
    depends on the seed and the number of workers, and any batch can be reached without reading those before it.
    """

    def __init__(self, data: Stored, rank: int, workers: int) -> None:
        self._data, self._rank, self._workers = data, rank, workers
        scene_bytes = data.weight / max(sum(data.counts.values()), 1)
        self._window_scenes = data.reading.settings.shuffle_mb * 2**20 / scene_bytes
        self._nothing = Table([], data.schema, data.slots).take(np.empty(0, np.int64))

    def batches(self, size: int, seed: int, start: int) -> Iterator[Scenes]:
        share = len(share_of(size, self._rank, self._workers))
        claims = self._claims("train")
        while not share or not claims:
            yield self._nothing
        held: list[Scenes] = []
        for table, rows in _ahead(self._shuffled(claims, seed, start * share)):
            while len(rows):
                wanted = share - sum(map(len, held))
                held.append(table.take(rows[:wanted]))
                if len(held[-1]) == wanted:
                    yield held[0] if len(held) == 1 else Scenes.concatenate(held)
                    held = []
                rows = rows[wanted:]
            del table

    def scan(self, part: Part, size: int) -> Iterator[Scenes]:
        claims = self._claims(part)
        if not claims:
            yield self._nothing
        for table, rows in self._read(part, [[claim] for claim in claims]):
            for first in range(0, len(rows), size):
                yield table.take(rows[first : first + size])

    def _claims(self, part: Part) -> list[_Claim]:
        owned = share_of(self._data.counts[part], self._rank, self._workers)
        claims, first = [], 0
        for stretch in self._data.stretches:
            scenes = stretch.counts[PARTS.index(part)]
            if rows := range(max(owned.start - first, 0), min(owned.stop - first, scenes)):
                claims.append(_Claim(stretch.shard, stretch.span, scenes, rows))
            first += scenes
        return claims

    def _shuffled(self, claims: list[_Claim], seed: int, position: int) -> Generator[_Window, None, None]:
        first_epoch, skip = divmod(position, _scenes(claims))
        for epoch in count(first_epoch):
            windows = self._plan(claims, np.random.default_rng([seed, self._rank, epoch]))
            passed = 0
            while skip >= _scenes(windows[passed]):
                skip -= _scenes(windows[passed])
                passed += 1
            for number, (table, rows) in enumerate(self._read("train", windows[passed:]), passed):
                yield _Window(
                    table, np.random.default_rng([seed, self._rank, epoch, number + 1]).permutation(rows)[skip:]
                )
                skip = 0

    def _plan(self, claims: list[_Claim], generator: np.random.Generator) -> list[list[_Claim]]:
        """Windows of about equal size, so that the last is shuffled as well as the others."""
        shard_order = generator.permutation(len(self._data.shards))
        mixed = sorted((claims[at] for at in generator.permutation(len(claims))), key=lambda c: shard_order[c.shard])
        total = _scenes(claims)
        number = -(-total // max(int(self._window_scenes), 1))
        windows: dict[int, list[_Claim]] = {}
        before = 0
        for claim in mixed:
            windows.setdefault(before * number // total, []).append(claim)
            before += len(claim.rows)
        return list(windows.values())

    def _read(self, part: Part, windows: Sequence[list[_Claim]]) -> Iterator[_Window]:
        data, readers = self._data, self._data.reading.settings.readers
        by_shard = groupby((claim for window in windows for claim in window), key=lambda claim: claim.shard)
        pieces = [Piece(data.shards[at], at, spans=tuple(claim.span for claim in claims)) for at, claims in by_shard]
        if not pieces:
            return
        dataset = read_chunks(replace(data.reading, part=part), [[piece] for piece in pieces], readers)
        options = dataset.context.execution_options
        options.preserve_order = True
        options.resource_limits = ray.data.ExecutionResources.for_limits(
            object_store_memory=readers * _BYTES_IN_FLIGHT_PER_READER
        )
        with closing(stream(dataset)) as blocks:
            for window in windows:
                chunks, rows, first = [], [], 0
                for claim in window:
                    chunk = undamaged(from_block(ray.get(next(blocks))))
                    if len(chunk) != claim.scenes:
                        raise InputError(f"{chunk.shard}: the shard changed while the job was reading it")
                    chunks.append(copy.deepcopy(chunk) if len(window) > 1 else chunk)  # Frees the object store.
                    rows.append(np.arange(claim.rows.start, claim.rows.stop) + first)
                    first += len(chunk)
                yield _Window(Table(chunks, data.schema, data.slots), np.concatenate(rows))


def _scenes(claims: Sequence[_Claim]) -> int:
    return sum(len(claim.rows) for claim in claims)


def _ahead(windows: Generator[_Window, None, None]) -> Iterator[_Window]:
    """Fill the next window while this one is trained on."""
    with closing(windows), ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, windows)
        while True:
            window = coming.result()
            coming = pool.submit(next, windows)
            yield window
