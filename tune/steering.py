"""How Ray Tune is told which trial to start and which to stop. Both decide from the ledger's records."""

from statistics import median
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from pipelines.settings import Settings
from pipelines.training.status import Status, Watch
from tune.ledger import Ledger, TrialRecord, ranked
from tune.space import Space
from tune.study import suggest

FEWEST_PEERS = 3
"""Trials that must have found their graph before another can be stopped."""


class OptunaSearcher(Searcher):
    """Hands out the trials that an earlier command left unsettled, then new ones up to the number asked for.

    Ray's own `OptunaSearch` can resume only from a pickle, and leaves a diverged trial running for ever.
    """

    def __init__(self, ledger: Ledger, space: Space, settings: Settings, concurrency: int, watch: Watch) -> None:
        super().__init__(metric="trial", mode="min")
        self.ledger, self.space, self.settings = ledger, space, settings
        self.concurrency, self.watch = concurrency, watch
        self.records = {record.trial: record for record in ledger.trials()}
        self.waiting = [number for number, record in self.records.items() if not record.settled]
        self.running: dict[str, int] = {}
        self.hopeless = False

    @property
    def left(self) -> int:
        return len(self.waiting) + self.settings.tune.trials - len(self.records)

    def suggest(self, trial_id: str) -> Any:
        if self.hopeless or not self.left:
            return Searcher.FINISHED
        if len(self.running) >= self.concurrency:
            return None
        if self.waiting:
            record = self.records[self.waiting.pop(0)].model_copy(update={"status": "running", "error": None})
        elif self.records:
            point = suggest(self.space, self.settings, list(self.records.values()))
            record = TrialRecord(trial=len(self.records), changes=self.space.changes(point, self.settings))
        else:
            record = TrialRecord(trial=0, changes=self.space.given(self.settings))
        self.keep(record)
        self.running[trial_id] = record.trial
        self._tell()
        return {"trial": record.trial}

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        record = self.refresh(self.running.pop(trial_id))
        if record.status == "running":
            self.keep(record.model_copy(update={"status": "failed", "error": "its process was lost too often"}))
        # The first trial has the user's own settings, so what it cannot train on, no other can.
        self.hopeless |= record.trial == 0 and record.status == "failed" and record.bad_input
        self._tell()

    def refresh(self, number: int) -> TrialRecord:
        self.records[number] = self.ledger.trial(number)
        return self.records[number]

    def keep(self, record: TrialRecord) -> None:
        self.records[record.trial] = record
        self.ledger.save(record)

    def _tell(self) -> None:
        best = "".join(f"best: trial {t.trial}, objective {t.objective:.4f}" for t in ranked(self.records.values())[:1])
        total = self.settings.tune.trials
        self.watch(Status("trials", total - self.left - len(self.running), total, best))

    def save(self, checkpoint_path: str) -> None:
        """The ledger is the checkpoint."""

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its arguments into storage, from which they are never read."""
        return {}


class MedianStopping(FIFOScheduler):
    """Stops a trial that clearly trails the median when its graph search ends.

    Trials are compared at that point of their own schedule, not at a step, so being slow costs nothing.
    """

    def __init__(self, searcher: OptunaSearcher) -> None:
        super().__init__()
        self.searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict) -> str:
        record = self.searcher.refresh(result["trial"])
        others = [other.interim for other in self.searcher.records.values() if other.trial != record.trial]
        peers = [interim for interim in others if interim is not None]
        if record.status != "running" or not trails(record.interim, peers, self.searcher.settings.tune.margin):
            return TrialScheduler.CONTINUE
        self.searcher.keep(record.model_copy(update={"status": "stopped"}))
        return TrialScheduler.STOP


def trails(interim: float | None, peers: list[float], margin: float) -> bool:
    return interim is not None and len(peers) >= FEWEST_PEERS and interim > median(peers) + margin
