"""Applying finished models to every scene of some shards."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import ray
import torch

from lcm.data.splits import Part
from lcm.inference import batch_size
from lcm.model import Model
from pipelines.data.decoding import is_slight
from pipelines.data.mapping import Batch, Mapped, map_shards
from pipelines.data.settings import DataSettings
from pipelines.devices import usable
from pipelines.run_settings import Device
from pipelines.shards.listing import Shard
from pipelines.training.placement import inference_gpus


def apply_models[T](
    function: Callable[[list[Model], str, Iterator[Batch]], T],
    models: Sequence[Model],
    shards: Sequence[Shard],
    settings: DataSettings,
    *,
    truth: bool = False,
    part: Part | None = None,
    device: Device = "auto",
) -> Mapped[T]:
    """Call `function(models, name, batches)` on Ray for each piece of the data.

    The models share one schema. `name` is unique to the piece, and sorts in the data's order.
    """
    schema = models[0].schema
    gpus = inference_gpus(device, images=schema.image_size is not None and not is_slight(shards, pictured=True))
    task = _Task(function, ray.put([model.to_bytes() for model in models]), "cuda" if gpus else "cpu", device)
    return map_shards(task, shards, schema, settings, truth=truth, part=part, batch_size=batch_size(schema), gpus=gpus)


@dataclass
class _Task[T]:
    """Each process that gets a copy loads the models once."""

    function: Callable[[list[Model], str, Iterator[Batch]], T]
    weights: ray.ObjectRef
    lent: str
    wanted: Device

    @cached_property
    def models(self) -> list[Model]:
        device = usable(torch.device(self.lent), self.wanted)
        return [Model.from_bytes(stored).to(device) for stored in ray.get(self.weights)]

    def __call__(self, name: str, batches: Iterator[Batch]) -> T:
        return self.function(self.models, name, batches)
