"""The time and peak memory of a survey and one streamed epoch, in a process of its own."""

import json
import sys
import threading
import time
from contextlib import suppress
from itertools import islice

import psutil

from cluster.session import connect


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def memory() -> int:
    """Of this process and all of Ray's, with shared pages such as the object store's counted once."""
    total = 0
    for process in family():
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def main(url: str, warm_up: str) -> None:
    from pipelines.data.prepared import prepare
    from pipelines.data.settings import DataSettings
    from pipelines.shards.listing import list_shards

    settings = DataSettings(memory_gb=0)
    next(prepare(list_shards(warm_up), settings).source().scan("validation", 1))  # Start-up would flatter the ratio.
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            peak[0] = max(peak[0], memory())

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    data = prepare(list_shards(url), settings)
    batches = data.source().batches(128, 0, 0)
    scenes = sum(map(len, islice(batches, data.counts["train"] // 128)))
    seconds = time.perf_counter() - began
    del batches
    done.set()
    print(
        json.dumps(
            {
                "scenes": sum(data.counts.values()),
                "streamed": scenes,
                "seconds": round(seconds, 1),
                "peak_mb": peak[0] >> 20,
            }
        )
    )


if __name__ == "__main__":
    with connect("local"):
        main(*sys.argv[1:])
