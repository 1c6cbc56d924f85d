"""Optuna's view of a sweep, built from the ledger."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import optuna
from optuna.importance import PedAnovaImportanceEvaluator
from optuna.storages import BaseStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from pipelines.settings import Settings
from tune.ledger import TrialRecord, ranked
from tune.space import Space

NAME = "lcm"
RANDOM_TRIALS = 6
"""Finished trials before which points are drawn at random."""


def sampler(settings: Settings, begun: int) -> optuna.samplers.BaseSampler:
    """Its seed depends on the trials `begun`, so a resumed sweep does not repeat a point."""
    return optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=(1_000_003 * settings.seed + begun) % 2**32)


def state(record: TrialRecord) -> TrialState:
    """TPE ranks pruned trials after the complete ones, and those without a value, diverged or cyclic, last."""
    return {"completed": TrialState.COMPLETE, "failed": TrialState.FAIL}.get(record.status, TrialState.PRUNED)


def frozen(space: Space, settings: Settings, record: TrialRecord) -> FrozenTrial | None:
    """None for settings outside the space, as the user's own may be."""
    if (point := space.locate(record.changes, settings)) is None:
        return None
    return create_trial(
        state=state(record),
        value=record.objective,
        params=point,
        distributions=space.distributions(),
        intermediate_values={1: record.interim} if record.status == "stopped" and record.interim is not None else {},
        user_attrs={"trial": record.trial, "status": record.status, **(record.final or record.searched)},
    )


def make_study(
    space: Space, settings: Settings, trials: Sequence[TrialRecord], storage: BaseStorage | None = None
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(storage=storage, study_name=NAME, direction="minimize")
    study.add_trials(filter(None, (frozen(space, settings, record) for record in trials)))
    return study


def journal(space: Space, settings: Settings, trials: Sequence[TrialRecord]) -> bytes:
    """The study as a file for Optuna's `JournalStorage`, which is JSON lines."""
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/study"
        make_study(space, settings, trials, JournalStorage(JournalFileBackend(path, JournalFileOpenLock(path))))
        return Path(path).read_bytes()


def importances(space: Space, settings: Settings, trials: Sequence[TrialRecord]) -> dict[str, float]:
    """How much each setting tells the best trials from the rest (PED-ANOVA); nothing if there are too few trials.

    It reads complete trials alone, and only their order, so each settled trial is completed with its rank.
    """
    stopped = sorted((trial for trial in trials if trial.status == "stopped"), key=lambda trial: trial.interim or 0)
    ranks = {trial.trial: rank for rank, trial in enumerate([*ranked(trials), *stopped])}
    ordered = [
        trial.model_copy(update={"status": "completed", "objective": ranks.get(trial.trial, len(ranks))})
        for trial in trials
        if trial.settled
    ]
    study = make_study(space, settings, ordered)
    if len(study.trials) < RANDOM_TRIALS:
        return {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        evaluator = PedAnovaImportanceEvaluator(target_quantile=max(0.25, 2 / len(study.trials)))
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
