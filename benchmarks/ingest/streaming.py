"""The time and peak memory of a survey and one streamed epoch, in a process of its own."""

import json
import sys
import time
from itertools import islice

from benchmarks.usage import peak_memory
from cluster.session import connect


def main(url: str, warm_up: str) -> None:
    from pipelines.data.prepared import prepare
    from pipelines.data.settings import DataSettings
    from pipelines.shards.listing import list_shards

    settings = DataSettings(memory_gb=0)
    next(prepare(list_shards(warm_up), settings).source().scan("validation", 1))  # Start-up would flatter the ratio.
    with peak_memory(0.5) as peak:
        began = time.perf_counter()
        data = prepare(list_shards(url), settings)
        streamed = sum(map(len, islice(data.source().batches(128, 0, 0), data.counts["train"] // 128)))
        seconds = round(time.perf_counter() - began, 1)
    print(
        json.dumps({"scenes": sum(data.counts.values()), "streamed": streamed, "seconds": seconds, "peak_mb": peak.mb})
    )


if __name__ == "__main__":
    with connect("local"):
        main(*sys.argv[1:])
