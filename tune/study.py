"""Optuna's view of a sweep, rebuilt from the ledger whenever it is needed."""

import warnings
from collections.abc import Sequence

import optuna
from optuna.importance import PedAnovaImportanceEvaluator
from optuna.trial import TrialState, create_trial

from pipelines.settings import Settings
from tune.ledger import TrialRecord, ranked
from tune.space import Point, Space

RANDOM_TRIALS = 6
"""Finished trials before which points are drawn at random."""


def suggest(space: Space, settings: Settings, trials: Sequence[TrialRecord]) -> Point:
    """The next point, by TPE. It depends on the records alone, so a resumed sweep never repeats a point."""
    seed = (1_000_003 * settings.seed + len(trials)) % 2**32
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
    return _study(space, settings, trials, sampler).ask(space.distributions()).params


def importances(space: Space, settings: Settings, trials: Sequence[TrialRecord]) -> dict[str, float]:
    """How much each setting tells the best trials from the rest (PED-ANOVA); nothing if there are too few trials."""
    study = _study(space, settings, trials)
    if len(study.trials) < RANDOM_TRIALS:
        return {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        evaluator = PedAnovaImportanceEvaluator(target_quantile=max(0.25, 2 / len(study.trials)))
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _study(
    space: Space, settings: Settings, trials: Sequence[TrialRecord], sampler: optuna.samplers.BaseSampler | None = None
) -> optuna.Study:
    """Both uses need only the order of the trials: the completed, then the stopped, then the diverged and cyclic."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    stopped = sorted((trial for trial in trials if trial.status == "stopped"), key=lambda trial: trial.interim or 0)
    ranks = {trial.trial: rank for rank, trial in enumerate([*ranked(trials), *stopped])}
    study = optuna.create_study(direction="minimize", sampler=sampler)
    for trial in trials:
        if trial.settled and (point := space.locate(trial.changes, settings)) is not None:
            value = ranks.get(trial.trial, len(ranks))
            study.add_trial(
                create_trial(state=TrialState.COMPLETE, params=point, distributions=space.distributions(), value=value)
            )
    return study
