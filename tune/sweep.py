"""`lcm tune`: run or resume a sweep, and write its results."""

import os
from collections import Counter
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any
from unittest.mock import patch

import ray.tune
from ray.tune.logger import JsonLoggerCallback

from lcm.errors import InputError
from pipelines import storage
from pipelines.background import in_background
from pipelines.data.prepared import Prepared, prepare
from pipelines.settings import Settings, override, to_yaml
from pipelines.shards.listing import fingerprint, list_shards, recognise
from pipelines.tracking import read_metrics, tracked
from pipelines.train import train
from pipelines.training.folder import RunFolder
from pipelines.training.status import Status, Watch, unwatched
from tune.capacity import capacity
from tune.ledger import Ledger, SweepRecord, TrialRecord, comparable_settings, ranked
from tune.results import write_results
from tune.space import Space
from tune.steering import Interruption, Median, Search
from tune.trial import Shared, run_trial

TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # Only a completed trial has an objective.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints even when it is told to be silent.
}
_STOPPING_SECONDS = 30


@dataclass(frozen=True)
class SweepResult:
    url: str
    trials: list[TrialRecord]
    left_out: dict[str, str]
    grid: ray.tune.ResultGrid | None = None
    """The trials that this call ran, with their swept settings and last metrics."""

    def __str__(self) -> str:
        best = ranked(self.trials)[0]
        counts = ", ".join(f"{count} {status}" for status, count in Counter(t.status for t in self.trials).items())
        lines = [f"{name} was left out: {reason}" for name, reason in self.left_out.items()]
        lines += [f"Trial {t.trial} failed: {t.error}" for t in self.trials if t.status == "failed"]
        lines += [f"{len(self.trials)} trials: {counts}", f"Best: trial {best.trial}, objective {best.objective:.4f}"]
        lines += [
            f"  {name}: {value:.4g}" if isinstance(value, float) else f"  {name}: {value}"
            for name, value in best.changes.items()
        ]
        return "\n".join([*lines, f"Report: {storage.join(self.url, 'report.html')}"])


def sweep(settings: Settings, data: str, out: str, watch: Watch | None = None) -> SweepResult:
    """Do whatever is left of `tune.trials` trials. Those that failed before are tried again."""
    watch = watch or unwatched
    asked = Space.asked(settings)
    capacity(settings, 1)  # More workers than the cluster can hold are refused before the data is read.
    storage.probe(out)
    ledger = Ledger(out)
    shards = recognise(list_shards(data), [ledger.run(0), ledger.path("perception")])
    identity = fingerprint(shards)
    record = ledger.check(settings, identity)
    trials = ledger.trials()
    if record and record.concluded == settings.tune.trials and all(trial.settled for trial in trials):
        return SweepResult(ledger.url, trials, record.space.left_out)

    watch(Status("read"))
    prepared = prepare(shards, settings.data, settings.supervision)
    if not prepared.counts["selection"]:
        raise InputError(f"{data}: too few scenes to sweep on; none falls into the part that selects among trials")
    record = SweepRecord(
        settings=comparable_settings(settings),
        fingerprint=identity,
        space=asked.effective(settings, prepared.schema),
        images=prepared.schema.image_size is not None,
        margin=settings.tune.margin,
    )
    ledger.save(record)
    storage.write(ledger.path("config.yaml"), to_yaml(settings).encode())
    name = storage.name(ledger.url)
    with tracked(settings, ledger.url, name, name) as metrics:
        left = settings.tune.trials - sum(trial.settled for trial in trials)
        grid = _run_trials(left, ledger, record, settings, prepared, watch) if left else None
        trials = ledger.trials()
        if not ranked(trials):
            raise _no_winner(trials)
        watch(Status("score"))
        write_results(ledger, settings, shards)
        _track_trials(ledger, settings, trials)
        metrics |= read_metrics(ledger.path("best")) | _outcome(ranked(trials)[0])
    ledger.save(record.model_copy(update={"concluded": len(trials)}))
    return SweepResult(ledger.url, trials, record.space.left_out, grid)


def _run_trials(
    left: int, ledger: Ledger, record: SweepRecord, settings: Settings, data: Prepared, watch: Watch
) -> ray.tune.ResultGrid:
    perception = None
    if record.shares_perception:
        folder = RunFolder(ledger.path("perception"))
        train(settings, data, folder.url, until="perceive", results=False, watch=watch, group=storage.name(ledger.url))
        perception = folder.model_bytes()
    room = capacity(settings, left)
    news: SimpleQueue[Status] = SimpleQueue()
    search, interruption = Search(ledger, record.space, settings, news.put), Interruption()
    trainable = ray.tune.with_parameters(run_trial, shared=Shared(ledger, settings, data, room.plan, perception))
    # Tune wants a folder that every node can reach. What it keeps there is never read.
    storage.remove(ledger.path("ray"))
    filesystem, path = storage.arrow_filesystem(ledger.url)
    with patch.dict(os.environ, TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(room.trials)}):
        tuner = ray.tune.Tuner(
            ray.tune.with_resources(trainable, ray.tune.PlacementGroupFactory([room.resources])),
            tune_config=ray.tune.TuneConfig(
                search_alg=search,
                scheduler=Median(ledger.trials(), settings.tune.margin) if settings.tune.early_stopping else None,
                num_samples=left,
                max_concurrent_trials=room.trials,
                reuse_actors=True,
                trial_name_creator=_name,
                trial_dirname_creator=_name,
            ),
            run_config=ray.tune.RunConfig(
                name="ray",
                storage_path=path,
                storage_filesystem=filesystem,
                failure_config=ray.tune.FailureConfig(max_failures=settings.run.max_failures),
                stop=interruption,
                callbacks=[JsonLoggerCallback()],  # A `ResultGrid` makes its tables from these files.
                verbose=0,
            ),
        )
        grid = in_background(tuner.fit)
        try:
            while not (grid.done() and news.empty()):
                with suppress(Empty):
                    watch(news.get(timeout=0.1))
        finally:
            interruption.happened = True
            wait([grid], _STOPPING_SECONDS)
    storage.remove(ledger.path("ray"))
    return grid.result()


def _track_trials(ledger: Ledger, settings: Settings, trials: list[TrialRecord]) -> None:
    group = storage.name(ledger.url)
    for trial in (trial for trial in trials if trial.settled):
        own, name = override(settings, trial.changes), f"{group}/{trial.trial:03}"
        with tracked(own, ledger.run(trial.trial), name, group, again=False) as metrics:
            metrics |= _outcome(trial)


def _outcome(trial: TrialRecord) -> dict[str, float]:
    return trial.model_dump(include={"trial", "interim", "objective"}, exclude_none=True)


def _name(trial: Any) -> str:
    return f"trial-{trial.config['trial']:03}"


def _no_winner(trials: list[TrialRecord]) -> Exception:
    first = trials[0]
    if first.status == "failed" and first.bad_input:
        return InputError(first.error)
    return RuntimeError(f"no trial completed; the first ended as {first.status}: {first.error}")
