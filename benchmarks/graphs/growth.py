"""How time grows with the number of scenes of 16 objects × 32 attributes. It needs the run of the suite `wide`.

The search reads a sample of fixed size and the other stages take fixed numbers of steps, so training is timed with both
cut short: what is left is all that depends on the number of scenes.
"""

import tempfile
from functools import partial

from benchmarks.graphs.sets import WIDE
from benchmarks.record import Record
from benchmarks.work import WORK, data_set, lcm, seconds
from cluster.session import confine

SHORT = ("--structure.paradigm=IF", "--structure.relax_steps=1", "--structure.joint_steps=1")


def train_and_infer(scenes: int) -> dict[str, float]:
    name, seed, trained_on = WIDE
    data, figures = data_set(name, seed, scenes), {}
    for command, *words in (("train", *SHORT), ("infer", WORK / f"run-{name}-{seed}-{trained_on}-1")):
        with tempfile.TemporaryDirectory() as out:
            figures[f"{command}_seconds"] = seconds(partial(lcm, command, *words, "--data", data, "--out", out))
    return figures


if __name__ == "__main__":
    confine()
    for count in (2_500, 10_000):
        Record("graphs-growth").measure(str(count), partial(train_and_infer, count))
