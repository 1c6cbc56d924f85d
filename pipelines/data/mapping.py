"""Scenes under a trained model's schema, for inference and evaluation: once each, in stored order."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.data.splits import Part
from lcm.errors import InputError
from pipelines.data.blocks import from_block
from pipelines.data.chunk import Chunk, Truth
from pipelines.data.conforming import conformed
from pipelines.data.decoding import Piece, Reading, cut_into_pieces, is_slight, read_piece, undamaged
from pipelines.data.ingest import describe
from pipelines.data.settings import DataSettings
from pipelines.data.table import Table
from pipelines.resources import cores, embedded
from pipelines.shards.images import Size
from pipelines.shards.listing import Shard
from pipelines.shards.problems import Allowance, Problem


@dataclass(frozen=True)
class Batch:
    shard: str
    keys: list[str]
    groups: list[str | None]
    scenes: Scenes
    sizes: list[Size | None]
    """Of the stored images."""
    labels: list[list[str | None]]
    """As they are written, whether or not the schema has them."""
    truth: list[Truth] | None
    instances: list[bytes] | None
    """In mode `regions`: the given masks or filled boxes, as PNG files."""


class Mapped[T](NamedTuple):
    results: list[T]
    skipped: tuple[Problem, ...]


@dataclass(frozen=True)
class _Outcome[T]:
    name: str
    result: T
    skipped: tuple[Problem, ...]
    scenes: int
    annotated: int
    regional: int


class _Batcher:
    """Turns pieces into batches, and keeps count."""

    def __init__(self, schema: Schema, settings: DataSettings, truth: bool, part: Part | None, size: int) -> None:
        self._schema, self._size = schema, size
        self.reading = Reading(settings, schema.image_size, schema.supervision != "none", truth, part, schema.split)
        known = frozenset(each.name for each in (*schema.attributes, *schema.scene_attributes))
        regions = schema.supervision == "regions"
        self.reading = replace(self.reading, known=known, regions=regions, instances=regions)
        self.allowance = Allowance(settings.skip_bad)
        self.scenes = self.annotated = self.regional = 0

    def batches(self, chunks: Iterable[Chunk | Problem]) -> Iterator[Batch]:
        for chunk in map(undamaged, chunks):
            self.allowance.spend(chunk.problems)
            chunk = conformed(chunk, self._schema)
            self._check_names(chunk)
            self.scenes += len(chunk)
            self.regional += chunk.regional
            self.annotated += chunk.annotated
            schema = self._schema.model_copy(
                update={"interventions": bool(chunk.intervened and self._schema.attributes)}
            )
            table = Table([chunk], schema, int(chunk.count.max(initial=schema.max_objects)))
            labels = _written_labels(chunk)
            for first in range(0, len(chunk), self._size):
                rows = slice(first, min(first + self._size, len(chunk)))
                scenes = table.take(np.arange(rows.start, rows.stop))
                keys, groups = chunk.keys[rows], chunk.groups[rows]
                truth, instances = chunk.truth and chunk.truth[rows], chunk.instances and chunk.instances[rows]
                yield Batch(chunk.shard, keys, groups, scenes, chunk.sizes[rows], labels[rows], truth, instances)

    def _check_names(self, chunk: Chunk) -> None:
        known = [attribute.name for attribute in self._schema.attributes]
        if self._schema.image_size is None and known and chunk.attributes and chunk.attributes.keys().isdisjoint(known):
            raise InputError(
                f"{chunk.shard}: the objects have none of the model's attributes {known!r:.200}, "
                f"but {list(chunk.attributes)!r:.200}"
            )


class _Mapper[T]:
    def __init__(
        self, function: Callable[[str, Iterator[Batch]], T], batcher: Callable[[], _Batcher], shards: Sequence[Shard]
    ) -> None:
        self._function, self._batcher, self._shards = function, batcher, shards
        self._ranks = {shard.url: rank for rank, shard in enumerate(shards)}
        self.reading = batcher().reading

    def __call__(self, rows: pa.Table) -> Iterator[dict[str, np.ndarray]]:
        """Each row is a chunk, or names a piece to decode."""
        for at in range(len(rows)):
            if "slices" in rows.column_names:
                (place,) = rows.slice(at, 1).to_pylist()
                outcome = self.piece(Piece(self._shards[place["rank"]], **place))
            else:
                outcome = self._apply([from_block(rows.slice(at, 1))])
            yield {"outcome": np.fromiter([outcome], object)}

    def piece(self, piece: Piece) -> _Outcome[T] | InputError:
        return self._apply(read_piece(self.reading, piece))

    def _apply(self, chunks: Iterable[Chunk | Problem]) -> _Outcome[T] | InputError:
        """Bad input comes back as a value, because Ray Data would log a traceback."""
        batcher, chunks = self._batcher(), iter(chunks)
        try:
            first = undamaged(next(chunks))
            name = f"{self._ranks[first.shard]:06d}-{first.span.start:09d}"
            result = self._function(name, batcher.batches(chain([first], chunks)))
        except InputError as error:
            return error
        return _Outcome(name, result, batcher.allowance.skipped, batcher.scenes, batcher.annotated, batcher.regional)


def map_shards[T](
    function: Callable[[str, Iterator[Batch]], T],
    shards: Sequence[Shard],
    schema: Schema,
    settings: DataSettings,
    *,
    truth: bool = False,
    part: Part | None = None,
    batch_size: int = 256,
    gpus: int = 0,
) -> Mapped[T]:
    """Call `function` for each shard, or slice of a large one, with a unique name that sorts.

    Each actor of Ray Data keeps its copy of `function`. With `gpus`, tasks decode, and actors that hold a GPU call it
    for each chunk. A slight set is mapped in this process, unless it is to go to `gpus`.
    """
    mapper = partial(_Mapper, function, partial(_Batcher, schema, settings, truth, part, batch_size), shards)
    if not gpus and is_slight(shards, schema.supervision != "attributes"):
        outputs = (outcome for outcome in map(mapper().piece, cut_into_pieces(shards, 1)))
    else:
        outputs = _on_actors(mapper, cut_into_pieces(shards, cores()), gpus)
    allowance = Allowance(settings.skip_bad)
    outcomes: list[_Outcome[T]] = []
    with closing(outputs):
        for outcome in outputs:
            if isinstance(outcome, InputError):
                raise outcome
            allowance.spend(outcome.skipped)
            outcomes.append(outcome)
    if part is None and not any(outcome.scenes for outcome in outcomes):
        raise InputError(f"{describe(shards)}: no scenes are here")
    if part is None and schema.supervision == "regions" and not any(done.regional for done in outcomes):
        raise InputError(f"{describe(shards)}: the model reads boxes or given masks, and no object here has either")
    given = part is None and schema.attributes and schema.image_size is None
    if given and not any(done.annotated for done in outcomes):
        raise InputError(f"{describe(shards)}: the model reads attributes, and no object here has any")
    return Mapped([done.result for done in sorted(outcomes, key=lambda done: done.name)], allowance.skipped)


def read_batches(
    shards: Sequence[Shard],
    schema: Schema,
    settings: DataSettings,
    *,
    truth: bool = False,
    part: Part | None = None,
    batch_size: int = 256,
) -> Iterator[Batch]:
    """The same batches, lazily and in this process."""
    batcher = _Batcher(schema, settings, truth, part, batch_size)
    for rank, shard in enumerate(shards):
        yield from batcher.batches(read_piece(batcher.reading, Piece(shard, rank)))


def _on_actors[T](mapper: partial[_Mapper[T]], pieces: list[Piece], gpus: int) -> Generator[_Outcome[T] | InputError]:
    import ray.data

    from pipelines.data.datasource import balanced, cpus_each, read_chunks, stream

    groups = balanced(pieces)
    if gpus:
        rows, pool = read_chunks(mapper().reading, groups), ray.data.ActorPoolStrategy(min_size=1, max_size=gpus)
    else:
        described = [[{"rank": at.rank, "number": at.number, "slices": at.slices} for at in group] for group in groups]
        rows, size = ray.data.from_blocks(list(map(pa.Table.from_pylist, described))), min(cores(), len(groups))
        pool = ray.data.ActorPoolStrategy(min_size=1, initial_size=size, max_size=size, max_tasks_in_flight_per_actor=1)
    # Actors that can restart print a false alarm (ray#53727). One machine has no node to lose, so it is spared that.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        mapped = rows.map_batches(
            _Mapper,
            fn_constructor_args=mapper.args,
            batch_size=1 if gpus else None,
            batch_format="pyarrow",
            compute=pool,
            num_cpus=0 if gpus else cpus_each(),
            num_gpus=int(gpus > 0),
            max_restarts=0 if embedded() else -1,
        )
    for block in stream(mapped):
        yield from ray.get(block)["outcome"].to_pylist()


def _written_labels(chunk: Chunk) -> list[list[str | None]]:
    codes, words = chunk.labels
    flat = np.array([*words, None], object)[np.nan_to_num(codes, nan=-1).astype(np.int64)].tolist()
    ends = np.cumsum(chunk.count.clip(0)).tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]
