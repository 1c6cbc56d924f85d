"""Copying what a run's folder holds to experiment trackers. Only the driver talks to them."""

import json
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from lcm.errors import InputError
from pipelines import storage
from pipelines.settings import Settings
from pipelines.trackers import Heading, Mlflow, Tracker, Wandb
from pipelines.training.folder import RunFolder

NOTE = "tracked.json"

_TRACKERS: dict[str, Callable[[Heading, str | None], Tracker]] = {"mlflow": Mlflow, "wandb": Wandb}
_VARIABLES = {"mlflow": "MLFLOW_TRACKING_URI", "wandb": "WANDB_API_KEY or WANDB_MODE"}
_FILES = ("graph.json", "graph.png", "graph.graphml", "report.html", "trials.parquet", "best.yaml")
_SYNC_SECONDS = 30


class Entry(BaseModel):
    id: str
    step: int = -1
    """The last that was logged."""
    closed: bool = False


class Note(BaseModel):
    """What each tracker has been told of a run, so that a command that resumes it tells only the rest."""

    format: Literal[1] = 1
    settings: dict[str, Any]
    entries: dict[str, Entry] = {}


def chosen(settings: Settings) -> list[str]:
    """The trackers that are asked for. Raises if one is not installed."""
    names = [name for name in _TRACKERS if getattr(settings.track, name)]
    for name in names:
        if find_spec(name) is None:
            raise InputError(f"track.{name} needs a package that is missing: pip install 'lcm-train[{name}]'")
    return names


@contextmanager
def tracked(settings: Settings, url: str, name: str, group: str, again: bool = True) -> Iterator[dict[str, float]]:
    """Log the folder's curves while the block runs, and then its files and metrics, with any that the block adds.

    A tracker that fails at the start is bad input. One that fails later is dropped, and the work goes on. Without
    `again`, a tracker that has had the whole run is left alone.
    """
    metrics: dict[str, float] = {}
    if not (names := chosen(settings)):
        yield metrics
        return
    mirror = _Mirror(RunFolder(url), Heading(settings.track.project, name, group, settings.decisive()), names, again)
    ended, failed = threading.Event(), True

    def follow() -> None:
        while not ended.wait(_SYNC_SECONDS):
            mirror.sync()

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield metrics
        failed = False
    finally:
        ended.set()
        follower.join()
        mirror.sync()
        mirror.close(metrics, failed)


def read_metrics(url: str) -> dict[str, float]:
    stored = json.loads(storage.read_optional(storage.join(url, "metrics.json")) or "{}")
    return {name: value for name, value in stored.items() if name != "format" and isinstance(value, int | float)}


class _Mirror:
    """Of a tracker's error only the type is shown, since its text may hold an address with a password."""

    def __init__(self, folder: RunFolder, heading: Heading, names: list[str], again: bool) -> None:
        self._folder, self._note = folder, Note(settings=dict(heading.settings))
        stored = storage.read_optional(folder.path(NOTE))
        if stored and (earlier := Note.model_validate_json(stored)).settings == self._note.settings:
            self._note = earlier
        self._trackers: dict[str, Tracker] = {}
        for name in names:
            entry = self._note.entries.get(name)
            if entry and entry.closed and not again:
                continue
            try:
                tracker = self._trackers[name] = _TRACKERS[name](heading, entry.id if entry else None)
            except Exception as error:
                self.close({}, failed=True)
                raise InputError(
                    f"track.{name}: {type(error).__name__} at the start; check {_VARIABLES[name]}"
                ) from None
            self._note.entries[name] = entry if entry and entry.id == tracker.id else Entry(id=tracker.id)
        self._each(lambda tracker, entry: setattr(entry, "closed", False))

    def sync(self) -> None:
        def log(tracker: Tracker, entry: Entry) -> None:
            for row in self._folder.curves():
                stage, step = row.pop("stage"), row.pop("step")
                if step > entry.step:
                    tracker.log(step, {f"{stage}/{name}": value for name, value in row.items()})
                    entry.step = step

        self._each(log)

    def close(self, metrics: Mapping[str, float], failed: bool) -> None:
        def close(tracker: Tracker, entry: Entry) -> None:
            with tempfile.TemporaryDirectory() as scratch:
                for name in () if failed else _FILES:
                    if data := storage.read_optional(self._folder.path(name)):
                        Path(scratch, name).write_bytes(data)
                        tracker.attach(Path(scratch, name))
            tracker.close({} if failed else {**read_metrics(self._folder.url), **metrics}, failed)
            entry.closed = not failed

        self._each(close)

    def _each(self, action: Callable[[Tracker, Entry], None]) -> None:
        for name, tracker in list(self._trackers.items()):
            try:
                action(tracker, self._note.entries[name])
                storage.write(self._folder.path(NOTE), self._note.model_dump_json(indent=1).encode())
            except Exception as error:
                print(f"lcm: track.{name}: {type(error).__name__}; no more of this run is logged", file=sys.stderr)
                del self._trackers[name]
