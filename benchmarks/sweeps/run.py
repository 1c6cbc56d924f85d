"""Sweeps: trials per hour beside the usual recipe, overhead per trial, how good the pick is, and being killed.

`attributes` is killed three times on its way, and `pixels` serves both the pick and the rate. `usual` repeats the
trials of `pixels`. `pixels`, `usual` and `overhead` are timed, so they need a quiet machine.
"""

import json
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from benchmarks.record import Record
from benchmarks.work import WORK, call, data_set
from cluster.session import confine, connect
from pipelines.settings import Settings, override
from pipelines.training.status import Status
from tune.ledger import Ledger, ranked

F1 = ("f1_object", "f1_scene", "f1_relation", "f1_per_scene")
KILLS = 3
SWEEPS = WORK / "sweeps"
WITH_RELATIONS = 3
"""The seed of a world with three predicates. In a world with none, two of the four F1 scores could not fail."""
WILD_SEED, WILD_SCENES = 6007, 2500
"""A world with a predicate and a hidden cause, on which the defaults are not exact."""
A_SIXTH = tuple(
    f"--{name}={Settings().decisive()[name] // 6}"
    for name in ("perception.steps", "structure.relax_steps", "structure.search_objects", "structure.joint_steps")
)
"""Every stage at a sixth of its default length, so that a trial on its own takes about a minute on one core."""


TRIALS, SCENES, TEST_SCENES = 8, 10_000, 2_000


def data(world: str, *, test: bool = False) -> str:
    """The scenes that are swept on, or those that judge the pick."""
    world_seed = {"random": WITH_RELATIONS, "wild": WILD_SEED}.get(world, 0)
    scenes = TEST_SCENES if test else WILD_SCENES if world == "wild" else SCENES
    return str(data_set(world, world_seed, scenes, images=world == "tabletop", seed=int(test)))


def fresh(name: str) -> Ledger:
    shutil.rmtree(SWEEPS / name, ignore_errors=True)
    return Ledger(str(SWEEPS / name))


def tune(world: str, ledger: Ledger, *flags: str) -> list[str]:
    return ["cluster", "tune", f"--data={data(world)}", f"--out={ledger.url}", f"--trials={TRIALS}", *flags]


def attributes() -> dict[str, Any]:
    ledger, chance = fresh("attributes"), random.Random(0)
    command, kills = tune("random", ledger, "--run.checkpoint_seconds=2"), []
    for begun in sorted(chance.sample(range(1, TRIALS), min(KILLS, TRIALS - 1))):
        driver = psutil.Popen([sys.executable, "-m", *command], stdout=subprocess.DEVNULL)
        started = time.time()
        while len(ledger.trials()) < begun or not _worked_since(ledger, started):
            assert driver.poll() is None, "the sweep ended before it could be killed"
            time.sleep(0.5)
        time.sleep(chance.random())
        for process in [driver, *driver.children(recursive=True)]:
            if process.is_running():
                process.kill()
        driver.wait()
        kills.append(ledger.trials())
    call(*command)
    trials = ledger.trials()
    return {
        "trials_asked": TRIALS,
        "trials": len(trials),
        "killed_with": [dict(Counter(trial.status for trial in before)) for before in kills],
        "points_kept": all(trials[old.trial].changes == old.changes for before in kills for old in before),
        "settled_kept": all(trials[old.trial] == old for before in kills for old in before if old.settled),
        **pick(ledger, data("random", test=True)),
    }


def wild() -> dict[str, Any]:
    call(*tune("wild", ledger := fresh("wild")))
    return pick(ledger, data("wild", test=True))


def _worked_since(ledger: Ledger, moment: float) -> bool:
    return any(path.stat().st_mtime > moment for path in Path(ledger.url).glob("trials/*/metrics.jsonl"))


def pixels() -> dict[str, Any]:
    """Early stopping is off, so that the usual recipe can be given exactly the same work."""
    ledger = fresh("pixels")
    command, began = tune("tabletop", ledger, "--tune.early_stopping=false", *A_SIXTH), time.monotonic()
    call(*command)
    rate = _rate(began)
    return {"flags": A_SIXTH, **rate, **pick(ledger, data("tabletop", test=True))}


def usual(ours: dict[str, Any]) -> dict[str, Any]:
    shards, began = data("tabletop"), time.monotonic()
    output = call("benchmarks.sweeps.usual", shards, SWEEPS / "pixels")
    rate = _rate(began)
    return {**rate, "speed_up": round(rate["seconds"] / ours["seconds"], 2), **json.loads(output.splitlines()[-1])}


def _rate(began: float) -> dict[str, float]:
    seconds = time.monotonic() - began
    return {"seconds": round(seconds, 1), "trials_per_hour": round(3600 * TRIALS / seconds, 1)}


def pick(ledger: Ledger, test: str) -> dict[str, Any]:
    """Every trial that has a graph, stopped ones too, against the truth on new scenes. F1 is the mean of the four."""
    trials = [trial for trial in ledger.trials() if trial.status in ("completed", "stopped")]
    with connect("local"):
        import lcm
        from lcm.metrics import score
        from pipelines.evaluate import tally_models
        from pipelines.shards.listing import list_shards, true_graph

        shards, models = list_shards(test), [lcm.load(ledger.run(trial.trial)) for trial in trials]
        tallies = tally_models(models, shards, Settings().data)
    scores = {
        t.trial: score(tally, m.graph, true_graph(shards)) for t, m, tally in zip(trials, models, tallies, strict=True)
    }
    f1 = {number: fmean(each[name] for name in F1) for number, each in scores.items()}
    picked = ranked(trials)[0].trial
    return {
        "statuses": dict(Counter(trial.status for trial in ledger.trials())),
        "picked": picked,
        "picked_f1": round(f1[picked], 4),
        "behind_best": round(max(f1.values()) - f1[picked], 4),
        "behind_best_by_metric": {n: round(max(s[n] for s in scores.values()) - scores[picked][n], 4) for n in F1},
        "spread": [round(min(f1.values()), 4), round(max(f1.values()), 4)],
        "gain_over_defaults": round(f1[picked] - f1[0], 4) if 0 in f1 else None,
        "each": [
            {"trial": t.trial, "objective": t.objective, **t.changes, **{n: round(scores[t.trial][n], 4) for n in F1}}
            for t in trials
        ],
    }


def overhead() -> dict[str, Any]:
    """What a trial takes beyond its bare training loop, and what the sweep adds once. One trial runs at a time."""
    shards = data("rare-class")
    with connect("local"):
        import torch

        from lcm.training import Trainer
        from pipelines.data.prepared import prepare
        from pipelines.shards.listing import list_shards
        from tune.sweep import sweep

        torch.set_num_threads(1)
        quick = {"structure.relax_steps": 20, "structure.joint_steps": 20, "structure.search_objects": 2000}
        settings = override(Settings(), quick | {"tune.concurrency": 1, "tune.early_stopping": False, "run.threads": 1})
        ledger, began = fresh("overhead"), time.monotonic()
        ended: dict[int, float] = {}

        def note(status: Status) -> None:
            if status.task == "trials":
                ended.setdefault(status.done, time.monotonic())

        count = 2 * TRIALS
        trials = sweep(override(settings, {"tune.trials": count}), shards, ledger.url, note).trials
        finished = time.monotonic()
        prepared, loops = prepare(list_shards(shards), settings.data), []
        for trial in trials:
            started = time.monotonic()
            for _ in Trainer(override(settings, trial.changes).recipe, prepared.schema, prepared.source()).run():
                pass
            loops.append(time.monotonic() - started)
    between = (ended[count] - ended[1]) / (count - 1) - fmean(loops[1:])
    return {
        "trials": count,
        "bare_loop_seconds": round(fmean(loops[1:]), 2),
        "overhead_per_trial_seconds": round(between, 2),
        "start_up_seconds": round(ended[1] - began - fmean(loops[1:]), 1),
        "scoring_and_reports_seconds": round(finished - ended[count], 1),
        "all_overhead_per_trial_seconds": round((finished - began) / count - fmean(loops[1:]), 2),
    }


if __name__ == "__main__":
    confine()
    record = Record("sweeps")
    cases = {
        "attributes": attributes,
        "wild": wild,
        "overhead": overhead,
        "pixels": pixels,
        "usual": lambda: usual(record.measure("pixels", pixels)),
    }
    for name in sys.argv[1:] or cases:
        record.measure(name, cases[name])
