"""python -m benchmarks.ingest.run [--fresh] [--only WORD]: needs `minio` and `curl` on the PATH."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.ingest.sets import KINDS, SHARDS, Kind, minio, repeat, write_set
from benchmarks.record import Record
from benchmarks.usage import cpu_seconds
from benchmarks.work import call
from cluster.session import confine, connect
from pipelines import storage

PEERS = ("read_webdataset", "webdataset", "webdataset_reduced")
ENOUGH_SECONDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="forget the saved figures")
    parser.add_argument("--only", default="", metavar="WORD", help="measure only the cases whose name holds this")
    arguments = parser.parse_args()
    record = Record("ingest", fresh=arguments.fresh)
    confine()
    with tempfile.TemporaryDirectory() as name, minio(Path(name, "s3")):
        storage.filesystem("s3://ingest")[0].call_s3("create_bucket", Bucket="ingest")
        for kind in KINDS:
            write_set(Path(name, kind), KINDS[kind])
            storage.copy(f"{name}/{kind}", f"s3://ingest/{kind}")
        compare_readers(record, {"local": name, "s3": "s3://ingest"}, arguments.only)
        if arguments.only in "streaming":
            compare_sizes(record, Path(name))


def compare_readers(record: Record, places: dict[str, str], only: str) -> None:
    from benchmarks.ingest import readers

    def measure(
        reader: str, make: Callable[[str, Kind], Callable[[], int]], kinds: tuple[str, ...] = (*KINDS,)
    ) -> None:
        for kind, place in product(kinds, places):
            if only in (case := f"{kind}/{place}/{reader}"):
                record.measure(case, partial(speed, partial(make, f"{places[place]}/{kind}", KINDS[kind])))

    measure("webdataset", readers.webdataset_reader)  # Its workers are forked, so they come before Ray's threads.
    measure("webdataset_reduced", partial(readers.webdataset_reader, reduced=True), ("jpeg",))
    with connect("local"):
        measure("first_pass", readers.first_pass)
        measure("later_epochs", readers.later_epochs)
        measure("read_webdataset", readers.ray_reader)
    if not only:
        for kind, place in product(KINDS, places):
            record.measure(f"{kind}/{place}/ratios", partial(ratios, record, f"{kind}/{place}"))


def speed(make: Callable[[], Callable[[], int]]) -> dict[str, Any]:
    """The median of up to three passes, after one that starts the workers and is reported apart."""
    run = make()
    rates, costs, spent = [], [], 0.0
    while len(rates) < 4 and spent < ENOUGH_SECONDS:
        began, used = time.perf_counter(), cpu_seconds()
        scenes = run()
        seconds = time.perf_counter() - began
        spent += seconds if rates else 0
        rates.append(scenes / seconds)
        costs.append((cpu_seconds() - used) / scenes)
    return {
        "scenes": scenes,
        "scenes_per_second": round(statistics.median(rates[1:])),
        "warm_up_scenes_per_second": round(rates[0]),
        "cpu_microseconds_per_scene": round(1e6 * statistics.median(costs[1:]), 1),
    }


def ratios(record: Record, prefix: str) -> dict[str, Any]:
    rate = {
        case.rpartition("/")[2]: figures["scenes_per_second"]
        for case, figures in record.cases.items()
        if case.startswith(prefix)
    }
    pairs = product(("first_pass", "later_epochs"), (peer for peer in PEERS if peer in rate))
    return {f"{ours}_over_{peer}": round(rate[ours] / rate[peer], 2) for ours, peer in pairs}


def compare_sizes(record: Record, folder: Path) -> None:
    def stream(times: int) -> dict[str, Any]:
        repeat(folder / "png/000.tar", shards := folder / f"times-{times}", times * SHARDS)
        return json.loads(call("benchmarks.ingest.streaming", shards, f"{shards}/00[01].tar").splitlines()[-1])

    small, large = (record.measure(f"streaming/{times}x", partial(stream, times)) for times in (1, 10))
    record.measure(
        "streaming/ratios", lambda: {name: round(large[name] / small[name], 2) for name in ("seconds", "peak_mb")}
    )


if __name__ == "__main__":
    main()
