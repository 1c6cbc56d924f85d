"""`make quality`: one table of how right `lcm.fit` is, beside the last that was recorded."""

import argparse
import operator
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from benchmarks.public import FOLDER
from benchmarks.quality.cases import public_cases, world_cases
from benchmarks.record import Record
from pipelines.resources import machine_cores

COLUMNS = {"f1": "mean", "shd": "sum", "edges": "sum", "wrong": "sum", "undecided": "sum", "seconds": "sum"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--public", type=Path, default=FOLDER, help="holds the public tables")
    parser.add_argument("--record", action="store_true", help="make this the table that later ones are set beside")
    arguments = parser.parse_args()
    names, trials = zip(*world_cases(), *public_cases(arguments.public), strict=True)
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(machine_cores(), get_context("spawn")) as pool:
        rows = pd.DataFrame(pool.map(operator.call, trials)).groupby(list(names), sort=False)
    now = rows.agg(COLUMNS).round(3).assign(cases=rows.size())
    last = pd.DataFrame.from_dict(Record("quality").cases, orient="index").reindex(now.index, columns=now.columns)
    print((now.map("{:g}".format) + last.map(" ({:g})".format, na_action="ignore").fillna("")).to_string())
    print("In brackets, the last recorded. `wrong` edges are decided and not true; seconds are of one core.")
    if arguments.record:
        record = Record("quality", fresh=True)
        for name, figures in now.to_dict("index").items():
            record.measure(name, partial(dict, figures))


if __name__ == "__main__":
    main()
