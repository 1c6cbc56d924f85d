"""Scenes per second of `lcm infer`, from shards to Parquet, once Ray and its workers have started."""

import argparse
import tempfile
import time
from functools import partial
from typing import Any

import lcm
from benchmarks.record import Record
from cluster.session import connect
from pipelines.data.settings import DataSettings


def rate(run: str, scenes: int, images: bool) -> dict[str, Any]:
    from pipelines.generate import generate
    from pipelines.infer import infer

    with tempfile.TemporaryDirectory() as scratch:
        data, seconds = generate("tabletop", scenes, f"{scratch}/data", seed=1, images=images).url, []
        for attempt in ("first", "second"):
            began = time.monotonic()
            infer(run, data, f"{scratch}/{attempt}", DataSettings())
            seconds.append(time.monotonic() - began)
    return {
        "scenes": scenes,
        "scenes_per_second": round(scenes / seconds[1]),
        "first_pass_seconds": round(seconds[0], 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="trained on tabletop, from pixels or from attributes")
    parser.add_argument("--fresh", action="store_true", help="measure the saved cases again")
    arguments = parser.parse_args()
    record = Record("inference", fresh=arguments.fresh)
    with connect("local"):
        for run in arguments.runs:
            images = lcm.load(run).schema.supervision != "attributes"
            record.measure(
                "pixels" if images else "attributes", partial(rate, run, 20_000 if images else 100_000, images)
            )


if __name__ == "__main__":
    main()
