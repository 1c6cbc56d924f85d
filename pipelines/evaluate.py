"""Scoring models against whatever truth a data set holds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import lcm
from lcm.data.splits import Part
from lcm.inference import batch_size
from lcm.metrics import Tally, measure, score
from lcm.metrics.attributes import SAMPLE_SIZE
from lcm.model import Model
from pipelines import storage
from pipelines.applying import apply_models
from pipelines.data.mapping import Batch, read_batches
from pipelines.data.settings import DataSettings
from pipelines.run_settings import Device
from pipelines.shards.listing import Shard, list_shards, true_graph

SMALL_BYTES = 256 * 2**20
"""Up to this size, a held-out part is read sooner in this process than tasks could start."""


def evaluate(run: str, data: str, settings: DataSettings, device: Device = "auto") -> dict[str, float]:
    """The keys of `metrics.json` for a run, on every scene of `data`."""
    storage.probe(run)
    model, shards = lcm.load(run), list_shards(data)
    (tally,) = tally_models([model], shards, settings, device=device)
    return score(tally, model.graph, true_graph(shards))


def tally_models(
    models: Sequence[Model],
    shards: Sequence[Shard],
    settings: DataSettings,
    part: Part | None = None,
    device: Device = "auto",
) -> list[Tally]:
    """A tally for each model, from one pass over the data. The models share one schema."""
    schema = models[0].schema
    if part is not None and sum(shard.size for shard in shards) <= SMALL_BYTES:
        batches = read_batches(shards, schema, settings, truth=True, part=part, batch_size=batch_size(schema))
        return _tally(models, batches, part)
    rows = max(100, 8 * SAMPLE_SIZE // len(shards))

    def task(loaded: list[Model], name: str, batches: Iterator[Batch]) -> list[Tally]:
        return [
            replace(t, attributes=t.attributes.thinned(rows), scene_attributes=t.scene_attributes.thinned(rows))
            for t in _tally(loaded, batches, part)
        ]

    pieces = apply_models(task, models, shards, settings, truth=True, part=part, device=device).results
    return [sum((piece[index] for piece in pieces), Tally()) for index in range(len(models))]


def _tally(models: Sequence[Model], batches: Iterator[Batch], part: Part | None) -> list[Tally]:
    tallies = [Tally() for _ in models]
    for batch in batches:
        records, masks = [truth.record for truth in batch.truth or ()], [truth.mask for truth in batch.truth or ()]
        for index, model in enumerate(models):
            inference = model.infer(batch.scenes.to(model.device))
            if part is not None:
                inference = replace(
                    inference, nll=inference.nll + model.graph.optimism * inference.objects.count.clamp_min(0)
                )
            tallies[index] += measure(inference, model.found, records, masks, batch.scenes.images)
    return tallies
