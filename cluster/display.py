"""Progress on standard error: bars on a terminal, and plain lines in a job's log."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from pipelines.training.status import Status, Watch

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

LINE_SECONDS = 10


@contextmanager
def display() -> Iterator[Watch]:
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield Lines(sys.stderr)
        return
    from rich import console, progress

    bars = progress.Progress(
        progress.TextColumn("{task.description:<9}", markup=False),
        progress.BarColumn(24),
        progress.TextColumn("{task.fields[count]:>13}"),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[detail]}", style="dim", markup=False),
        console=console.Console(stderr=True),
        refresh_per_second=4,
    )
    with bars:
        watch = Bars(bars)
        yield watch
        watch.complete()


def counting(watch: Watch, task: str) -> Callable[[int, int], None]:
    """Begin `task`, and give the callback of a function that reports (done, total)."""
    watch(Status(task))
    return lambda done, total: watch(Status(task, done, total))


class Lines:
    """A line when a task begins, one when it is complete, and one every few seconds in between."""

    def __init__(self, stream: TextIO, clock: Callable[[], float] = time.monotonic) -> None:
        self._stream, self._clock = stream, clock
        self._began = self._written_at = clock()
        self._last = Status("")

    def __call__(self, status: Status) -> None:
        now = self._clock()
        due = (
            status.task != self._last.task or status.done == status.total > 0 or now - self._written_at >= LINE_SECONDS
        )
        if due and status != self._last:
            minutes, seconds = divmod(int(now - self._began), 60)
            parts = [f"{minutes:3}:{seconds:02}", f"{status.task:<9}", _count(status), status.detail]
            print("  ".join(filter(None, parts)).rstrip(), file=self._stream, flush=True)
            self._last, self._written_at = status, now


class Bars:
    """A row for each task."""

    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._task = ""
        self._row: TaskID | None = None

    def __call__(self, status: Status) -> None:
        if self._row is None or status.task != self._task:
            self.complete()
            self._task, self._row = status.task, self._bars.add_task(status.task, total=None, count="", detail="")
        self._bars.update(
            self._row, completed=status.done, total=status.total or None, count=_count(status), detail=status.detail
        )

    def complete(self) -> None:
        if self._row is not None:
            self._bars.update(self._row, completed=1, total=1)


def _count(status: Status) -> str:
    if status.total:
        return f"{status.done:,}/{status.total:,}"
    return f"{status.done:,}" if status.done else ""
