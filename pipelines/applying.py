"""Applying finished models to every scene of some shards."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import ray
import torch

from lcm.data.splits import Part
from lcm.inference import batch_size
from lcm.model import Model
from pipelines.data.mapping import Batch, Mapped, map_shards
from pipelines.data.settings import DataSettings
from pipelines.shards.listing import Shard

T = TypeVar("T")


def apply_models(
    function: Callable[[list[Model], str, Iterator[Batch]], T],
    models: Sequence[Model],
    shards: Sequence[Shard],
    settings: DataSettings,
    *,
    truth: bool = False,
    part: Part | None = None,
) -> Mapped[T]:
    """Call `function(models, name, batches)` in a Ray task per piece of the data, on a GPU if the cluster has one.

    The models share one schema. `name` is unique to the piece, and sorts in the data's order.
    """
    schema = models[0].schema
    weights = ray.put([model.to_bytes() for model in models])
    gpus = int(schema.image_size is not None and "GPU" in ray.cluster_resources())

    def task(name: str, batches: Iterator[Batch]) -> T:
        device = "cuda" if gpus and torch.cuda.is_available() else "cpu"
        return function([Model.from_bytes(stored).to(device) for stored in ray.get(weights)], name, batches)

    size = batch_size(schema)
    return map_shards(task, shards, schema, settings, truth=truth, part=part, batch_size=size, num_gpus=gpus)
