"""Ray Tune's `OptunaSearch` and median rule, made to go on from the ledger's records instead of from a pickle."""

import math
from typing import Any

from optuna.storages import InMemoryStorage
from optuna.trial import TrialState
from ray.tune import Stopper
from ray.tune.schedulers import MedianStoppingRule
from ray.tune.search.optuna import OptunaSearch

from pipelines.settings import Settings
from pipelines.training.status import Status, Watch
from tune.ledger import Ledger, TrialRecord, ranked
from tune.space import Space
from tune.study import NAME, frozen, make_study, sampler, state

FEWEST_PEERS = 3
"""Trials that must have found their graph before another can be stopped."""


class Search(OptunaSearch):
    """Hands out the trials that an earlier command left unsettled, then the settings as given, then Optuna's points."""

    def __init__(self, ledger: Ledger, space: Space, settings: Settings, watch: Watch) -> None:
        self.ledger, self.space, self.settings, self.watch = ledger, space, settings, watch
        self.records = {record.trial: record for record in ledger.trials()}
        self.waiting = [number for number, record in self.records.items() if not record.settled]
        self.running: dict[str, int] = {}
        self.asked: set[str] = set()
        self.hopeless = False
        storage = InMemoryStorage()
        self.study = make_study(space, settings, [each for each in self.records.values() if each.settled], storage)
        tpe = sampler(settings, len(self.records))
        super().__init__(space.distributions(), "objective", "min", sampler=tpe, study_name=NAME, storage=storage)

    @property
    def left(self) -> int:
        return len(self.waiting) + self.settings.tune.trials - len(self.records)

    def suggest(self, trial_id: str) -> Any:
        if self.hopeless or not self.left:
            return self.FINISHED
        if self.waiting:
            record = self.records[self.waiting.pop(0)].model_copy(update={"status": "running", "error": None})
        elif self.records:
            self.asked.add(trial_id)
            changes = self.space.changes(super().suggest(trial_id) or {}, self.settings)
            record = TrialRecord(trial=len(self.records), changes=changes)
        else:
            record = TrialRecord(trial=0, changes=self.space.given(self.settings))
        self.running[trial_id] = record.trial
        self._keep(record)
        return {"trial": record.trial, **record.changes}

    def on_trial_result(self, trial_id: str, result: dict) -> None:
        """Optuna hears of a trial when it has ended, since a stopped trial's last result never comes here."""

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        record = self.ledger.trial(self.running[trial_id])
        del self.running[trial_id]
        if record.status == "running" and (error or record.interim is None):
            record.status, record.error = "failed", "its process was lost too often"
        elif record.status == "running":
            record.status = "stopped"
        # The first trial has the user's own settings, so what it cannot train on, no other can.
        self.hopeless |= record.trial == 0 and record.status == "failed" and record.bad_input
        self._keep(record)
        if trial_id in self.asked:
            if record.status == "stopped":
                super().on_trial_result(trial_id, {"objective": record.interim, "training_iteration": 1})
            super().on_trial_complete(trial_id, {"objective": record.objective}, state(record) == TrialState.FAIL)
        elif known := frozen(self.space, self.settings, record):
            self.study.add_trial(known)

    def _keep(self, record: TrialRecord) -> None:
        self.records[record.trial] = record
        self.ledger.save(record)
        best = "".join(f"best: trial {t.trial}, objective {t.objective:.4f}" for t in ranked(self.records.values())[:1])
        total = self.settings.tune.trials
        self.watch(Status("trials", total - self.left - len(self.running), total, best))

    def save(self, checkpoint_path: str) -> None:
        """The ledger is the checkpoint."""

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its arguments into storage, from which they are never read."""
        return {}


class Median(MedianStoppingRule):
    """The rule at one point of each trial's own schedule, the end of its graph search, so being slow costs nothing."""

    def __init__(self, earlier: list[TrialRecord], margin: float) -> None:
        super().__init__("leg", "interim", "min", 1, FEWEST_PEERS, min_time_slice=math.inf)  # type: ignore[arg-type]
        self.margin = margin
        for record in earlier:
            if record.settled and record.interim is not None:
                super().on_trial_complete(None, record.trial, {"leg": 1, "interim": record.interim})  # type: ignore[arg-type]

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        if result["status"] != "running":
            return self.CONTINUE
        # A value within the grace period counts for the trial's own best, and not for the median that others meet.
        super().on_trial_result(tune_controller, trial, {"leg": 0, "interim": result["interim"] - self.margin})
        return super().on_trial_result(tune_controller, trial, {"leg": 1, "interim": result["interim"]})

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict) -> None:
        """How a trial ends has no say."""


class Interruption(Stopper):
    """Has Tune stop its trials and free their resources, which it does not do on a `KeyboardInterrupt`."""

    happened = False

    def __call__(self, trial_id: str, result: dict) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.happened
