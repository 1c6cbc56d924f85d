"""The files that a run gets once its model is trained."""

import json
from collections.abc import Mapping, Sequence

from lcm.metrics import score
from lcm.metrics.scores import in_true_names
from lcm.model import Model
from pipelines import storage
from pipelines.data.mapping import read_batches
from pipelines.data.settings import DataSettings
from pipelines.evaluate import tally_models
from pipelines.report.collecting import collect
from pipelines.report.exhibits import EXHIBITS, Exhibits
from pipelines.report.galleries import galleries
from pipelines.report.run_page import write_report
from pipelines.run_settings import Device
from pipelines.shards.listing import Shard, true_graph


def write_results(
    out: str, model: Model, shards: Sequence[Shard], settings: DataSettings, device: Device = "auto"
) -> dict[str, float]:
    """Score the model on the validation scenes, and write its metrics, graph files and report into the run `out`."""
    (tally,) = tally_models([model], shards, settings, "validation", device)
    exhibits = Exhibits(true_graph=true_graph(shards), in_true_names=in_true_names(model.graph, tally))
    batches = read_batches(shards, model.schema, settings, truth=True, part="validation", batch_size=128)
    if (batch := next(batches, None)) is not None:
        exhibits.scenes, exhibits.jacobian = collect(model, batch, settings)
        exhibits.galleries = galleries(model, batch.scenes)
    metrics = score(tally, model.graph, exhibits.true_graph)
    write_metrics(metrics, out)
    storage.write(storage.join(out, EXHIBITS), exhibits.model_dump_json().encode())
    write_report(out)
    return metrics


def write_metrics(metrics: Mapping[str, float], out: str) -> None:
    storage.write(storage.join(out, "metrics.json"), json.dumps({"format": 1, **metrics}, indent=2).encode())
