"""The processor time and the memory of this process and of all that it has started, Ray included."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil


@dataclass
class Peak:
    mb: int = 0


@contextmanager
def peak_memory(interval: float) -> Iterator[Peak]:
    """Shared pages, such as the object store's, are counted once."""
    peak, done = Peak(), threading.Event()

    def watch() -> None:
        while not done.wait(interval):
            total = 0
            for process in _family():
                with suppress(psutil.Error):
                    total += process.memory_full_info().pss
            peak.mb = max(peak.mb, total >> 20)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def cpu_seconds() -> float:
    total = 0.0
    for process in _family():
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def _family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]
