"""A data set that is ready for training, as a small handle that any process of the cluster can use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import ray

from lcm.data.schema import Schema
from lcm.errors import InputError
from pipelines.data.decoding import cut_into_pieces
from pipelines.data.ingest import Stored, describe, ingest, memory_budget
from pipelines.data.settings import DataSettings
from pipelines.data.survey import Requested
from pipelines.resources import cores
from pipelines.shards.images import Size
from pipelines.shards.listing import Shard
from pipelines.shards.problems import Problem
from pipelines.shards.publish import Progress

if TYPE_CHECKING:
    from ray.data import Dataset

    from lcm.data.sources import Source


@dataclass(frozen=True)
class Prepared(Stored):
    annotated: int
    skipped: tuple[Problem, ...]
    blocks: tuple[ray.ObjectRef, ...]
    """Of `stretches`, if they fit in the object store. They stay while the process that prepared them keeps this."""

    @property
    def resident(self) -> bool:
        return bool(self.blocks)

    def dataset(self) -> Dataset:
        """A row for each chunk. It is materialised if the data is resident."""
        import ray.data

        from pipelines.data.datasource import read_chunks

        if self.resident:
            return ray.data.from_arrow_refs([*self.blocks])  # type: ignore[list-item]
        filled = {stretch.shard for stretch in self.stretches}  # An empty block would have no schema.
        pieces = cut_into_pieces(self.shards, cores())
        return read_chunks(self.reading, [[piece] for piece in pieces if piece.rank in filled])

    def source(self, rank: int = 0, workers: int = 1) -> Source:
        # These import torch, which the tasks that only decode must not pay for.
        from pipelines.data.resident import resident_source
        from pipelines.data.streaming import StreamingSource

        return (
            resident_source(self, self.blocks, rank, workers) if self.resident else StreamingSource(self, rank, workers)
        )

    def under(self, schema: Schema) -> Prepared:
        """The same scenes on the axes of another model."""
        if schema.image_size not in (None, self.reading.image_size):
            raise InputError(f"the model sees images at {schema.image_size}, but the data at {self.reading.image_size}")
        return replace(self, schema=schema.model_copy(update={"split": self.schema.split}))


def prepare(
    shards: Sequence[Shard],
    settings: DataSettings,
    supervision: Requested = "auto",
    *,
    image_size: Size | None = None,
    progress: Progress | None = None,
) -> Prepared:
    """Read every scene once. `image_size` overrides the size that the data and the settings would give."""
    found = ingest(
        shards, settings, supervision, image_size=image_size, budget=memory_budget(settings), progress=progress
    )
    survey = found.survey
    return Prepared(
        schema=survey.schema(supervision, found.reading.image_size, describe(shards)),
        shards=tuple(shard.model_copy(update={"checksum": found.checksums.get(shard.url)}) for shard in shards),
        counts=survey.counts,
        annotated=survey.annotated,
        skipped=tuple(found.problems),
        most_objects=survey.most_objects,
        weight=found.weight,
        reading=found.reading,
        stretches=tuple(found.stretches),
        blocks=tuple(found.blocks[place] for place in sorted(found.blocks)),
    )
