"""A data set that is ready for training, as a small handle that any process of the cluster can use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import ray.data

from lcm.data.schema import Schema
from lcm.errors import InputError
from pipelines.data.ingest import Stored, describe, ingest, memory_budget
from pipelines.data.settings import DataSettings
from pipelines.data.survey import Requested
from pipelines.shards.images import Size
from pipelines.shards.listing import Shard
from pipelines.shards.problems import Problem
from pipelines.shards.publish import Progress

if TYPE_CHECKING:
    from lcm.data.sources import Source


@dataclass(frozen=True)
class Prepared(Stored):
    annotated: int
    skipped: tuple[Problem, ...]
    dataset: ray.data.Dataset | None
    """The blocks, if they fit in the object store. They stay while the process that prepared them keeps this."""

    @property
    def resident(self) -> bool:
        return self.dataset is not None

    def source(self, rank: int = 0, workers: int = 1) -> Source:
        # These import torch, which the tasks that only decode must not pay for.
        from pipelines.data.resident import resident_source
        from pipelines.data.streaming import StreamingSource

        if self.dataset is None:
            return StreamingSource(self, rank, workers)
        return resident_source(self, self.dataset, rank, workers)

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
    survey, blocks = found.survey, [found.blocks[place] for place in sorted(found.blocks)]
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
        dataset=ray.data.from_arrow_refs(blocks) if blocks else None,  # type: ignore[arg-type]
    )
