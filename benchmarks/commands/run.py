"""The demo, and then every other command and the Python API on its run. All are timed, so the machine must be quiet."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas

import lcm as library
from benchmarks.record import Record
from benchmarks.usage import peak_memory
from benchmarks.work import WORK, data_set, lcm, seconds
from cluster.session import confine, connect
from lcm.composing.editing import Set
from lcm.metrics.graphs import describe
from pipelines.data.settings import DataSettings

DEMO = WORK / "demo-0"


def demo(seed: int) -> dict[str, Any]:
    out = WORK / f"demo-{seed}"
    shutil.rmtree(out, ignore_errors=True)
    with peak_memory(3) as peak:
        spent = seconds(partial(lcm, "demo", "--seed", seed, "--out", out))
    scores = json.loads((out / "metrics.json").read_text())
    kept = {name: round(value, 4) for name, value in scores.items() if "/" not in name and name != "format"}
    return {"seconds": round(spent), "peak_mb": peak.mb, **kept}


def commands() -> dict[str, float]:
    """Seconds from start to exit, with the start of Ray where a command needs it."""
    lcm("demo", "--out", DEMO)
    with tempfile.TemporaryDirectory() as name:
        folder, data = Path(name), DEMO / "data"
        rows = (f"{row // 3},{row % 101},{row % 97 / 7},{'abc'[row % 3]}\n" for row in range(300_000))
        (folder / "table.csv").write_text("scene,a,b,c\n" + "".join(rows))
        lcm("sample", DEMO, "--scenes", 1, "--out", folder / "one")
        lines: dict[str, tuple[object, ...]] = {
            "--help": ("--help",),
            "train --dry-run": ("train", "--data", data, "--out", folder / "run", "--dry-run"),
            "generate, 100 images": ("generate", "--world=tabletop", "--scenes=100", "--out", folder / "few"),
            "generate, 20,000 images": ("generate", "--world=tabletop", "--scenes=20000", "--out", folder / "many"),
            "import, 300,000 rows": ("import", "table", folder / "table.csv", "--scene=scene", "--out", folder / "t"),
            **{
                f"{command}, {count} images": (command, *words, "--data", folder / size)
                for count, size in (("100", "few"), ("20,000", "many"))
                for command, words in (
                    ("check", ()),
                    ("evaluate", (DEMO,)),
                    ("infer", (DEMO, "--out", folder / f"graphs-{size}")),
                )
            },
            "report": ("report", DEMO),
            "sample, 8 scenes": ("sample", DEMO, "--out", folder / "drawn"),
            "sample, 1,000 scenes": ("sample", DEMO, "--scenes=1000", "--out", folder / "drawn-many"),
            "edit": ("edit", DEMO, next((folder / "one").glob("*0.png")), "--set=0.size=0.1", "--out", folder / "e"),
        }
        return {name: seconds(partial(lcm, *words)) for name, words in lines.items()}


def python_api() -> dict[str, float]:
    """Seconds of each call, after the imports."""
    from pipelines.data.mapping import read_batches
    from pipelines.shards.listing import list_shards

    lcm("demo", "--out", DEMO)
    model = library.load(DEMO)
    scenes = next(read_batches(list_shards(str(DEMO / "data")), model.schema, DataSettings(), batch_size=1000)).scenes
    calls = {
        "load": partial(library.load, DEMO),
        f"infer, {len(scenes):,} images": partial(model.infer, scenes),
        "infer, 1 image": partial(model.infer, scenes[:1]),
        "sample, 1,000 scenes": partial(model.sample, 1000),
        "edit": partial(model.edit, scenes[:1], Set(0, "size", 0.1)),
    }
    return {name: min(seconds(each) for _ in range(3)) for name, each in calls.items()}


def inference(images: bool) -> dict[str, Any]:
    """`lcm infer` from shards to Parquet, in a second pass, when Ray and its workers have started."""
    scenes, run = (20_000, DEMO) if images else (100_000, WORK / "tabletop-attributes")
    lcm(*(("demo",) if images else ("train", "--data", data_set("tabletop", 0, 10_000))), "--out", run)
    with connect("local"), tempfile.TemporaryDirectory() as scratch:
        from pipelines.infer import infer

        data = data_set("tabletop", 0, scenes, images=images, seed=1)
        first, second = (seconds(partial(infer, str(run), str(data), f"{scratch}/{n}", DataSettings())) for n in (1, 2))
    return {"scenes": scenes, "scenes_per_second": round(scenes / second), "first_pass_seconds": round(first, 1)}


def fit_beside_train() -> dict[str, Any]:
    """`lcm.fit` on 2,000 rows × 5 columns in a fresh process, imports included, against `lcm train` on their shards."""
    a, b, c, d, e = np.random.default_rng(0).uniform(-1, 1, (5, 2000))
    b = 2 * a + a**3 + 0.3 * b
    with tempfile.TemporaryDirectory() as name:
        table, shards, fitted, trained = (f"{name}/{each}" for each in ("table.csv", "shards", "fitted", "trained"))
        pandas.DataFrame({"a": a, "b": b, "c": np.tanh(b) + 0.2 * c, "d": d, "e": e}).to_csv(table, index=False)
        script = f"import lcm, pandas; lcm.fit(pandas.read_csv({table!r})).save({fitted!r})"
        lcm("import", "table", table, "--out", shards)
        fit = seconds(partial(subprocess.run, [sys.executable, "-c", script], check=True))
        train = seconds(partial(lcm, "train", "--data", shards, "--out", trained))
        ours, theirs = ([describe(edge) for edge in library.load(run).graph.edges] for run in (fitted, trained))
    return {"fit_seconds": fit, "train_seconds": train, "ratio": round(fit / train, 2), "same_graph": ours == theirs}


CASES: dict[str, Callable[[], dict[str, Any]]] = {
    "demo-0": partial(demo, 0),
    "demo-1": partial(demo, 1),
    "commands": commands,
    "python": python_api,
    "fit": fit_beside_train,
    "infer-pixels": partial(inference, images=True),
    "infer-attributes": partial(inference, images=False),
}

if __name__ == "__main__":
    confine()
    record = Record("commands")
    for case in sys.argv[1:] or CASES:
        record.measure(case, CASES[case])
