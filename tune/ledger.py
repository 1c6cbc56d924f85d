"""A sweep's folder. Its JSON records are all that resuming needs: nothing is ever unpickled from storage.

sweep.json   trials/NNN.json   trials/NNN/   perception/   best/   best.yaml   trials.parquet   optuna.log   report.html
"""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from lcm.errors import InputError
from pipelines import storage
from pipelines.settings import Settings, differences
from tune.space import Space


class SweepRecord(BaseModel):
    format: Literal[1] = 1
    settings: dict[str, Any]
    """All that must stay the same for the trials to be comparable."""
    fingerprint: str
    space: Space
    images: bool
    margin: float
    concluded: int = 0
    """The number of trials that the results cover; 0 while they are out of date."""

    @property
    def shares_perception(self) -> bool:
        return self.images and not self.space.changes_perception


class TrialRecord(BaseModel):
    format: Literal[1] = 1
    trial: int
    changes: dict[str, Any]
    """Its swept settings."""
    status: Literal["running", "completed", "stopped", "diverged", "cyclic", "failed"] = "running"
    searched: dict[str, float] = {}
    """The assessment on the selection scenes when the graph search ended."""
    final: dict[str, float] = {}
    interim: float | None = None
    """The objective when the graph search ended, on which early stopping decides."""
    objective: float | None = None
    """Only a completed trial has one."""
    withheld: bool = False
    seconds: float = 0
    error: str | None = None
    bad_input: bool = False

    @property
    def settled(self) -> bool:
        """Whether running it again would be pointless."""
        return self.status not in ("running", "failed")


def ranked(trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """The trials that may win, best first. One that asserts no graph comes after all that do."""
    completed = (trial for trial in trials if trial.status == "completed")
    return sorted(completed, key=lambda trial: (trial.withheld, trial.objective, trial.trial))


def comparable_settings(settings: Settings) -> dict[str, Any]:
    space = settings.tune.model_dump(mode="json", exclude_defaults=True).get("space", {})
    return settings.decisive() | {f"tune.space.{name}": values or "fixed" for name, values in space.items()}


class Ledger:
    def __init__(self, url: str) -> None:
        self.url = storage.absolute(url)

    def path(self, *names: str) -> str:
        return storage.join(self.url, *names)

    def run(self, trial: int) -> str:
        return self.path("trials", f"{trial:03}")

    @property
    def exists(self) -> bool:
        return storage.exists(self.path("sweep.json"))

    def sweep(self) -> SweepRecord:
        return _read(SweepRecord, self.path("sweep.json"))

    def trial(self, number: int) -> TrialRecord:
        return _read(TrialRecord, f"{self.run(number)}.json")

    def trials(self) -> list[TrialRecord]:
        stems = [name.removesuffix(".json") for name in storage.children(self.path("trials")) if name.endswith(".json")]
        return [self.trial(number) for number in sorted(int(stem) for stem in stems if stem.isdecimal())]

    def save(self, record: SweepRecord | TrialRecord) -> None:
        url = self.path("sweep.json") if isinstance(record, SweepRecord) else f"{self.run(record.trial)}.json"
        storage.write(url, record.model_dump_json(indent=1).encode())

    def check(self, settings: Settings, fingerprint: str) -> SweepRecord | None:
        """The sweep that these settings and data go on with, or None if they start one. Anything else is refused."""
        if not self.exists:
            if names := [name for name in storage.children(self.url) if not name.startswith(".")]:
                raise InputError(
                    f"{self.url}: is not empty and is not a sweep (it holds {names[0]}); choose another --out"
                )
            return None
        record = self.sweep()
        changes = differences(record.settings, comparable_settings(settings))
        changes += ["the data has changed"] * (record.fingerprint != fingerprint)
        if changes and not any(file.url.endswith(".safetensors") for file in storage.walk(self.url)):
            for name in ("trials", "perception"):  # Nothing was learnt, so there is nothing to protect.
                storage.remove(self.path(name))
            return None
        if changes:
            raise InputError(
                f"{self.url}: holds a sweep with other settings or data; choose another --out\n  "
                + "\n  ".join(changes)
            )
        if (begun := len(self.trials())) > settings.tune.trials:
            raise InputError(f"{self.url}: holds a sweep of {begun} trials; ask for at least as many")
        return record


def _read[Record: BaseModel](kind: type[Record], url: str) -> Record:
    try:
        return kind.model_validate_json(storage.read(url))
    except ValidationError:
        raise InputError(f"{url}: not a record of a sweep of this version of lcm") from None
