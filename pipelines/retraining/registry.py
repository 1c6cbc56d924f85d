"""A registry's folders, and `latest.json`, which changes only by compare-and-swap.

latest.json   lock.json   versions/ID/   candidates/ID/   rejected/FINGERPRINT.json
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ValidationError

from lcm.errors import InputError
from pipelines import storage
from pipelines.training.folder import RunFolder


class Entry(BaseModel):
    version: str
    fingerprint: str
    """Of the data that it was trained on."""
    rolled_back: bool = False
    removed: bool = False


class Latest(BaseModel):
    format: Literal[1] = 1
    version: str
    history: list[Entry] = []
    """Every version ever published, oldest first."""
    revision: int = 0
    """Counts the changes, so that going back and forth does not look like no change."""

    @property
    def current(self) -> Entry:
        return next(entry for entry in self.history if entry.version == self.version)


@dataclass(frozen=True)
class State:
    """`latest.json` as it was read; both fields are None before the first version."""

    latest: Latest | None
    stamp: str | None

    @property
    def history(self) -> list[Entry]:
        return self.latest.history if self.latest else []


class Registry:
    def __init__(self, url: str) -> None:
        storage.probe(url)
        self.url = storage.absolute(url)
        self.lock = storage.join(self.url, "lock.json")
        self._latest = storage.join(self.url, "latest.json")
        names = set(storage.children(self.url))
        foreign = names & {"run.json", "sweep.json", "versions", "candidates", "rejected"}
        if foreign and not names & {"lock.json", "latest.json"}:
            raise InputError(f"{self.url} is not a registry: it holds {min(foreign)} and no latest.json")

    def version(self, *name: str) -> str:
        return storage.join(self.url, "versions", *name)

    def candidate(self, *name: str) -> str:
        return storage.join(self.url, "candidates", *name)

    def rejected(self, *name: str) -> str:
        return storage.join(self.url, "rejected", *name)

    def runs(self) -> Iterator[str]:
        """The candidates and then the versions, newest first."""
        for folder in (self.candidate, self.version):
            yield from map(folder, reversed(storage.children(folder())))

    def read(self) -> State:
        """A version that the user put in place by hand joins the history."""
        if (stored := storage.read_versioned(self._latest)) is None:
            return State(None, None)
        try:
            latest = Latest.model_validate_json(stored.data)
        except ValidationError as error:
            raise InputError(f"{self._latest} cannot be read: {error.errors()[0]['msg']}") from None
        if latest.version not in {entry.version for entry in latest.history}:
            record = RunFolder(self.version(latest.version)).record()
            latest.history.append(Entry(version=latest.version, fingerprint=record.fingerprint))
        return State(latest, stored.version)

    def point(self, state: State, version: str, history: list[Entry]) -> bool:
        """Make `version` the latest, unless `latest.json` has changed since `state` was read."""
        latest = Latest(version=version, history=history, revision=state.latest.revision + 1 if state.latest else 1)
        data = latest.model_dump_json(indent=2).encode()
        if state.stamp is None:
            return storage.create(self._latest, data)
        return storage.swap(self._latest, data, state.stamp)

    def stage(self, version: str) -> None:
        """Copy a candidate into `versions/`. It counts as a version only once it is published."""
        storage.copy(self.candidate(version), self.version(version))

    def publish(self, state: State, entry: Entry, keep: int | None) -> bool:
        """Point at a staged version. Those beyond `keep`, rolled-back ones first, are marked for `tidy` to remove."""
        history = [*state.history, entry]
        present = sorted((old for old in history if not old.removed), key=lambda old: not old.rolled_back)
        surplus = present[:-keep] if keep else []
        history = [old.model_copy(update={"removed": True}) if old in surplus else old for old in history]
        return self.point(state, entry.version, history)

    def tidy(self, spare: str | None = None) -> None:
        """Remove every candidate but `spare`, any copy of one that was never published, and versions marked removed.

        Only the holder of the lock may call this.
        """
        state, present = self.read(), storage.children(self.version())
        published = {entry.version for entry in state.history}
        for name in storage.children(self.candidate()):
            if name != spare or not storage.exists(self.candidate(name, "run.json")):
                if name not in published:
                    storage.remove(self.version(name))
                storage.remove(self.candidate(name, "run.json"))  # First, so that half a run is never resumed.
                storage.remove(self.candidate(name))
        for entry in state.history:
            if entry.removed and entry.version in present and state.latest and entry.version != state.latest.version:
                storage.remove(self.version(entry.version))
