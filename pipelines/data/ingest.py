"""The first pass over a data set. It decodes every scene, so that a bad one stops the job before training starts."""

import math
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import ray

from lcm.data.schema import Schema
from lcm.data.splits import Part
from lcm.errors import InputError
from pipelines import storage
from pipelines.data.blocks import from_block, to_block
from pipelines.data.chunk import Chunk
from pipelines.data.decoding import Reading, cut_into_pieces, is_slight, peek, read_piece
from pipelines.data.settings import DataSettings
from pipelines.data.survey import Requested, Survey, model_size
from pipelines.resources import cores
from pipelines.shards.images import Size
from pipelines.shards.listing import Shard
from pipelines.shards.problems import Allowance, Problem
from pipelines.shards.publish import Progress


class Stretch(NamedTuple):
    """Where a chunk comes from, and how many scenes it has in each of `PARTS`."""

    shard: int
    span: range
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Stored:
    """What a source needs to find every scene, and to lay it out on the axes of `schema`."""

    schema: Schema
    shards: tuple[Shard, ...]
    counts: dict[Part, int]
    most_objects: int
    weight: int
    """Bytes of all the decoded scenes."""
    reading: Reading
    stretches: tuple[Stretch, ...]

    @property
    def slots(self) -> int:
        """K, to which batches are padded."""
        return max(self.schema.max_objects, self.most_objects)


@dataclass
class Ingested:
    reading: Reading
    survey: Survey
    stretches: list[Stretch] = field(default_factory=list)
    blocks: dict[tuple[int, int], ray.ObjectRef] = field(default_factory=dict)
    """By shard and first scene."""
    problems: list[Problem] = field(default_factory=list)
    weight: int = 0
    checksums: dict[str, int | None] = field(default_factory=dict)


def ingest(
    shards: Sequence[Shard],
    settings: DataSettings,
    requested: Requested,
    *,
    image_size: Size | None = None,
    budget: float = 0,
    thorough: bool = False,
    progress: Progress | None = None,
) -> Ingested:
    """Survey the shards, and keep their chunks if all fit in `budget` bytes. `thorough` goes on past every problem.

    The first few scenes suggest whether there are images or regions, and of what aspect. The pass is repeated only if
    the rest of the data says otherwise, so the result does not depend on which scenes come first.
    """
    if not shards:
        raise InputError("there are no shards to read")
    sizes, regional = (Counter[Size](), False) if requested == "attributes" else peek(shards[0], settings)
    pictured = requested != "attributes" and (requested != "auto" or bool(sizes))
    size = (image_size or model_size(sizes, settings.image_size)) if pictured else None
    regions = requested == "regions" or (requested == "auto" and regional)
    reading = Reading(settings, None if regions else size, records=requested != "none", regions=regions)
    lacking = False  # It stays true, or scenes that only one reading skips could make the two alternate.
    while True:
        result = Ingested(reading, Survey(settings))
        allowance = Allowance(settings.skip_bad)
        for chunk in _pass(shards, result, keep=budget > 0, progress=progress):
            if isinstance(chunk, Chunk) and chunk.pictured and requested == "auto" and not reading.pictured:
                found, _ = peek(next(shard for shard in shards if shard.url == chunk.shard), settings)
                reading = replace(reading, image_size=image_size or model_size(found, settings.image_size))
                break
            problems = chunk.problems if isinstance(chunk, Chunk) else [chunk]
            result.problems += problems
            if not thorough:
                allowance.spend(problems)
            if 0 < budget < result.weight:
                budget = 0
                break
        else:
            if reading.pictured and result.survey.sizes:
                lacking |= result.survey.lacks_regions
                found_regions = reading.regions or result.survey.regional > 0
                regions = requested == "regions" or (requested == "auto" and found_regions and not lacking)
                size = None if regions else image_size or model_size(result.survey.sizes, settings.image_size)
                reading = replace(reading, image_size=size, regions=regions)
            if reading == result.reading:
                counted = zip(result.stretches, result.survey.chunk_counts, strict=True)
                result.stretches = [stretch._replace(counts=counts) for stretch, counts in counted if any(counts)]
                result.stretches.sort(key=lambda stretch: (stretch.shard, stretch.span.start))
                result.reading = replace(reading, split=result.survey.split)
                result.problems.sort(key=str)
                return result


def memory_budget(settings: DataSettings) -> float:
    """Every node that trains maps all the chunks, so the smallest store decides."""
    if settings.memory_gb is not None:
        return settings.memory_gb * 2**30
    stores = [node["Resources"].get("object_store_memory", math.inf) for node in ray.nodes() if node["Alive"]]
    return min(stores) / 2


def describe(shards: Sequence[Shard]) -> str:
    """A short name for messages."""
    return shards[0].url if len(shards) == 1 else storage.parent(shards[0].url)


def _pass(shards: Sequence[Shard], into: Ingested, keep: bool, progress: Progress | None) -> Iterator[Chunk | Problem]:
    numbers = {shard.url: number for number, shard in enumerate(shards)}
    promised = [shard.scenes or 0 for shard in shards]
    total = sum(promised) if all(promised) else 0
    with closing(_decoded(shards, replace(into.reading, pixels=keep))) as decoded:
        for chunk, block in decoded:
            if isinstance(chunk, Chunk):
                number = numbers[chunk.shard]
                into.survey.add(chunk, shards[number].verbatim)
                into.stretches.append(Stretch(number, chunk.span, ()))
                if keep and len(chunk):
                    into.blocks[number, chunk.span.start] = block or ray.put(to_block(chunk))
                into.checksums[chunk.shard] = chunk.checksum
                into.weight += chunk.weight(into.reading.image_size)
                if progress:
                    progress(into.survey.scenes, total)
            yield chunk


def _decoded(shards: Sequence[Shard], reading: Reading) -> Generator[tuple[Chunk | Problem, ray.ObjectRef | None]]:
    if is_slight(shards, reading.pictured):
        yield from ((chunk, None) for piece in cut_into_pieces(shards, 1) for chunk in read_piece(reading, piece))
    else:
        from pipelines.data.datasource import balanced, read_chunks, stream

        for block in stream(read_chunks(reading, balanced(cut_into_pieces(shards, cores())))):
            yield from_block(ray.get(block)), block
