"""What the first worker writes as it trains: curves and checkpoints."""

import json
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines import storage
from pipelines.training.folder import RunFolder

if TYPE_CHECKING:
    from lcm.training import Progress


class Journal:
    """Writes in the background, so that slow or absent storage does not hold training up.

    Curves are written before the checkpoint that follows them. On resuming from step `resumed`, the rows after that
    step are dropped, since it is about to be taken again.
    """

    def __init__(self, folder: RunFolder, owner: str, resumed: int, interval: float) -> None:
        self.folder = folder
        self.owner = owner
        self.interval = interval
        self.step = resumed
        self._rows = [row for row in folder.curves() if row["step"] <= resumed] if resumed else []
        self._plotted = len(self._rows)
        self._saved_at = time.monotonic()
        self._began = self._saved_at - (self._rows[-1]["seconds"] if self._rows else 0)
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] = self._writer.submit(self._drop_later_events, resumed)

    @property
    def seconds(self) -> float:
        """Time spent on the steps that count, over all attempts."""
        return round(time.monotonic() - self._began, 3)

    def note(self, progress: "Progress", snapshot: Callable[[], bytes]) -> None:
        self.step = progress.step
        if progress.terms:
            self._rows.append(progress.row(self.seconds))
        if time.monotonic() - self._saved_at >= self.interval and self._writing.done():
            self.save(snapshot())

    def save(self, snapshot: bytes | None = None) -> None:
        self._writing.result()
        self._writing = self._writer.submit(self._write, list(self._rows), self.step, snapshot)
        self._saved_at = time.monotonic()

    def close(self) -> None:
        self._writer.shutdown()
        self._writing.result()

    def _write(self, rows: list[dict[str, Any]], step: int, snapshot: bytes | None) -> None:
        self.folder.held_by(self.owner)
        storage.write(self.folder.path("metrics.jsonl"), "".join(f"{json.dumps(row)}\n" for row in rows).encode())
        if fresh := rows[self._plotted :]:
            storage.write(self.folder.path("tensorboard", f"events.out.tfevents.{step:09}"), _events(fresh))
            self._plotted = len(rows)
        if snapshot is not None:
            storage.write(self.folder.checkpoint(step), snapshot)
            for older in self.folder.checkpoints()[:-1]:
                storage.remove(self.folder.checkpoint(older))

    def _drop_later_events(self, resumed: int) -> None:
        for name in storage.children(self.folder.path("tensorboard")):
            step = name.rpartition(".")[2]
            if step.isdecimal() and int(step) > resumed:
                storage.remove(self.folder.path("tensorboard", name))


def _events(rows: list[dict[str, Any]]) -> bytes:
    """A TensorBoard file. Object stores cannot append, so each save gets one of its own."""
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary

    with tempfile.TemporaryDirectory() as scratch:
        writer = EventsWriter(f"{scratch}/events")
        for row in rows:
            values = [
                Summary.Value(tag=f"{row['stage']}/{name}", simple_value=value)
                for name, value in row.items()
                if name not in ("stage", "step")
            ]
            writer.write_event(Event(wall_time=time.time(), step=row["step"], summary=Summary(value=values)))
        writer.close()
        return next(Path(scratch).iterdir()).read_bytes()
