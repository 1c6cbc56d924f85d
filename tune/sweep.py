"""`lcm tune`: run or resume a sweep, and write its results."""

import os
from collections import Counter
from dataclasses import dataclass
from unittest.mock import patch

import ray.tune

from lcm.errors import InputError
from pipelines import storage
from pipelines.data.prepared import Prepared, prepare
from pipelines.settings import Settings, to_yaml
from pipelines.shards.listing import fingerprint, list_shards, recognise
from pipelines.train import train
from pipelines.training.folder import RunFolder
from pipelines.training.status import Status, Watch, unwatched
from tune.capacity import capacity
from tune.ledger import Ledger, SweepRecord, TrialRecord, comparable_settings, ranked
from tune.results import write_results
from tune.space import Space
from tune.steering import MedianStopping, OptunaSearcher
from tune.trial import Shared, run_trial

TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # It would make an interrupted sweep look finished.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints even when it is told to be silent.
}


@dataclass(frozen=True)
class SweepResult:
    url: str
    trials: list[TrialRecord]
    left_out: dict[str, str]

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
    if left := settings.tune.trials - sum(trial.settled for trial in trials):
        _run_trials(left, ledger, record, settings, prepared, watch)

    trials = ledger.trials()
    if not ranked(trials):
        raise _no_winner(trials)
    watch(Status("score"))
    write_results(ledger, settings, shards)
    ledger.save(record.model_copy(update={"concluded": len(trials)}))
    return SweepResult(ledger.url, trials, record.space.left_out)


def _run_trials(
    left: int, ledger: Ledger, record: SweepRecord, settings: Settings, data: Prepared, watch: Watch
) -> None:
    perception = None
    if record.shares_perception:
        folder = RunFolder(ledger.path("perception"))
        train(settings, data, folder.url, until="perceive", results=False, watch=watch)
        perception = folder.model_bytes()
    room = capacity(settings, left)
    searcher = OptunaSearcher(ledger, record.space, settings, room.trials, watch)
    trainable = ray.tune.with_parameters(run_trial, shared=Shared(ledger, settings, data, room.plan, perception))
    # Tune wants a folder that every node can reach. What it keeps there is never read.
    storage.remove(ledger.path("ray"))
    filesystem, path = storage.arrow_filesystem(ledger.url)
    with patch.dict(os.environ, TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(room.trials)}):
        ray.tune.Tuner(
            ray.tune.with_resources(trainable, ray.tune.PlacementGroupFactory([room.resources])),
            tune_config=ray.tune.TuneConfig(
                search_alg=searcher,
                scheduler=MedianStopping(searcher) if settings.tune.early_stopping else None,
                num_samples=left,
                reuse_actors=True,
            ),
            run_config=ray.tune.RunConfig(
                name="ray",
                storage_path=path,
                storage_filesystem=filesystem,
                failure_config=ray.tune.FailureConfig(max_failures=settings.run.max_failures),
                verbose=0,
            ),
        ).fit()
    storage.remove(ledger.path("ray"))


def _no_winner(trials: list[TrialRecord]) -> Exception:
    first = trials[0]
    if first.status == "failed" and first.bad_input:
        return InputError(first.error)
    return RuntimeError(f"no trial completed; the first ended as {first.status}: {first.error}")
