"""What a sweep leaves once its trials have ended: their metrics, the table of trials, and the best run."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lcm.metrics import score
from pipelines import storage
from pipelines.evaluate import tally_models
from pipelines.report import results as run_results
from pipelines.settings import Settings, override, to_yaml
from pipelines.shards.listing import Shard, true_graph
from pipelines.training.folder import RunFolder
from tune.ledger import Ledger, TrialRecord, ranked
from tune.report import write_report
from tune.study import journal

MODELS_PER_PASS = 16


def write_results(ledger: Ledger, settings: Settings, shards: Sequence[Shard]) -> None:
    """The truth is first read here, when the best trial has been chosen, and only on the validation scenes."""
    trials = ledger.trials()
    best = ranked(trials)[0]
    folders = [RunFolder(ledger.run(trial.trial)) for trial in trials if trial.status in ("completed", "stopped")]
    unscored = [folder for folder in folders if not storage.exists(folder.path("metrics.json"))]
    truth = true_graph(shards)
    for start in range(0, len(unscored), MODELS_PER_PASS):
        group = unscored[start : start + MODELS_PER_PASS]
        models = [folder.model() for folder in group]
        tallies = tally_models(models, shards, settings.data, "validation", settings.run.device)
        for folder, model, tally in zip(group, models, tallies, strict=True):
            folder.write_graph(model.graph)
            run_results.write_metrics(score(tally, model.graph, truth), folder.url)

    winner = RunFolder(ledger.path("best"))
    storage.remove(winner.url)
    storage.copy(ledger.run(best.trial), winner.url)
    run_results.write_results(winner.url, winner.model(), shards, settings.data, settings.run.device)
    storage.write(ledger.path("best.yaml"), to_yaml(override(settings, best.changes)).encode())
    storage.write(ledger.path("trials.parquet"), _parquet([_row(ledger, trial, trial is best) for trial in trials]))
    storage.write(ledger.path("optuna.log"), journal(ledger.sweep().space, settings, trials))
    write_report(ledger)


def _row(ledger: Ledger, trial: TrialRecord, best: bool) -> dict[str, Any]:
    metrics = json.loads(storage.read_optional(storage.join(ledger.run(trial.trial), "metrics.json")) or "{}")
    return {
        **trial.model_dump(include={"trial", "status", "interim", "objective"}),
        "best": best,
        **trial.changes,
        **{name: value for name, value in metrics.items() if name != "format"},
        **{f"selection/{name}": value for name, value in (trial.final or trial.searched).items()},
        **trial.model_dump(include={"seconds", "error"}),
    }


def _parquet(rows: list[dict[str, Any]]) -> bytes:
    names = dict.fromkeys(name for row in rows for name in row)
    table = pa.table({name: _column([row.get(name) for row in rows]) for name in names}, metadata={"lcm.format": "1"})
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()


def _column(values: list[Any]) -> pa.Array:
    """A setting whose choices are of several types, or are not plain values, is held as JSON."""
    kinds = {type(value) for value in values if value is not None}
    if any(kinds <= allowed for allowed in ({str}, {bool}, {int, float})):
        return pa.array(values, None if kinds else pa.string())
    return pa.array([json.dumps(value) for value in values])
