"""How time grows with the number of scenes of 16 objects × 32 attributes. It needs the run of the suite `wide`.

The search reads a sample of fixed size and the other stages take fixed numbers of steps, so training is timed with both
cut short: what is left is all that depends on the number of scenes.
"""

import tempfile
import time
from functools import partial

from benchmarks.graphs.sets import SEEDS
from benchmarks.record import Record
from benchmarks.work import WORK, data_set, lcm
from cluster.session import confine

SHORT = ("--structure.paradigm=IF", "--structure.relax_steps=1", "--structure.joint_steps=1")


def seconds(scenes: int) -> dict[str, float]:
    data, figures = data_set("wide", SEEDS[0], scenes), {}
    for command, *words in (("train", *SHORT), ("infer", WORK / f"run-wide-{SEEDS[0]}-2500-1")):
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            lcm(command, *words, "--data", data, "--out", out)
            figures[f"{command}_seconds"] = round(time.perf_counter() - began, 1)
    return figures


if __name__ == "__main__":
    confine()
    for count in (2_500, 10_000):
        Record("graphs-growth").measure(str(count), partial(seconds, count))
