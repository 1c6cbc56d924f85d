"""`python -m benchmarks.retraining.run [detection | graphs | commands]`: `random` worlds that change, or do not.

`detection` and `graphs` run in this process, without the stage `joint`, which changes no edge. `commands` runs
`lcm retrain` with its defaults.
"""

import json
import shutil
import sys
import zlib
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import lcm
from benchmarks import work
from benchmarks.drawing import Drawing, draw
from benchmarks.record import Record
from benchmarks.retraining.changes import CHANGES, NULLS, Change, edge_added, edge_removed
from lcm.data.scenes import Scenes
from lcm.data.sources import SplitSource
from lcm.drift.change_points import last_regime
from lcm.metrics.graphs import compare_graphs
from lcm.model import Model
from lcm.overrides import override
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.drawn_at_random import random_world
from lcm.worlds.mechanical import MechanicalWorld
from pipelines import storage
from pipelines.shards.tar import pack

SEEDS, SCENES = range(7000, 7006), 1000
"""The test was designed on seeds below 5000. Each regime has this many scenes."""
CHANGED_TRIALS, NULL_TRIALS = 3, 15
COMMANDS, COMMAND_SCENES = ((7000, edge_added, True), (7000, edge_removed, True), (7000, edge_removed, False)), 3000
"""The world, its change, and `retrain.regimes`."""


@cache
def before(seed: int) -> Drawing:
    return draw(random_world(seed), SCENES, seed)


def after(seed: int, change: Change, trial: int) -> tuple[MechanicalWorld, Drawing]:
    own = zlib.crc32(f"{seed} {change.__name__} {trial}".encode())
    world = change(random_world(seed), np.random.default_rng(own))
    return world, draw(world, SCENES, own, before(seed).schema)


def fit(seed: int, scenes: Scenes, start: Model | None = None) -> Model:
    source = SplitSource(scenes.places, lambda rows: scenes[torch.from_numpy(rows)])
    trainer = Trainer(override(Recipe(), {"structure.joint_steps": 0}), before(seed).schema, source, start=start)
    list(trainer.run())
    return trainer.model


@cache
def current(seed: int) -> Model:
    return fit(seed, before(seed).scenes)


def detect(seed: int, change: Change) -> dict[str, Any]:
    """An alarm is any scene left out."""
    trials = NULL_TRIALS if change in NULLS else CHANGED_TRIALS
    found = [last_regime(current(seed), [before(seed).scenes, after(seed, change, n)[1].scenes]) for n in range(trials)]
    return {"trials": trials, "alarms": sum(len(each.batches) < 2 for each in found)}


def refit(seed: int, change: Change) -> dict[str, Any]:
    """The SHD of the first graph, and of those from the last regime's scenes and from all, against the new truth."""
    world, new = after(seed, change, 0)
    model, batches = current(seed), [before(seed).scenes, new.scenes]
    kept = [batches[at] for at in last_regime(model, batches).batches]
    selected, pooled = (fit(seed, Scenes.concatenate(each), model).graph for each in (kept, batches))
    return {
        "first_shd": compare_graphs(model.graph, random_world(seed).graph).shd(),
        "shd": compare_graphs(selected, world.graph).shd(),
        "pooled_shd": compare_graphs(pooled, world.graph).shd(),
    }


def write_shard(path: Path, world: MechanicalWorld, seed: int) -> None:
    truths = draw(world, COMMAND_SCENES, seed).truths
    records = (json.dumps({"objects": each["objects"], "scene": each["scene"]}).encode() for each in truths)
    storage.write(str(path), pack([(f"{seed}-{index}.json", record) for index, record in enumerate(records)]))


def command(seed: int, change: Change, regimes: bool) -> dict[str, Any]:
    """Two jobs, of which the first is shared by a world's cases."""
    first, folder = work.WORK / f"retraining/{seed}", work.WORK / f"retraining/{seed}-{change.__name__}-{regimes}"
    if not (first / "registry/latest.json").exists():
        write_shard(first / "data/0.tar", random_world(seed), seed)
        work.lcm("retrain", "--data", first / "data", "--out", first / "registry")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(first, folder)
    write_shard(folder / "data/1.tar", world := after(seed, change, 0)[0], seed + 1)
    said = work.lcm("retrain", "--data", folder / "data", "--out", folder / "registry", "--retrain.regimes", regimes)
    shd = compare_graphs(lcm.load(folder / "registry").graph, world.graph).shd()
    return {"shd": shd, "output": said.replace(f"{folder}/", "").splitlines()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    record, suites = Record("retraining"), sys.argv[1:] or ["detection", "graphs", "commands"]
    totals: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
    for seed in SEEDS if "detection" in suites else ():
        for change in (*CHANGES, *NULLS):
            figures = record.measure(f"detection/{change.__name__}/{seed}", partial(detect, seed, change))
            totals[change.__name__][0] += figures["alarms"]
            totals[change.__name__][1] += figures["trials"]
    for seed, change in zip(SEEDS, CHANGES, strict=False) if "graphs" in suites else ():
        record.measure(f"graphs/{change.__name__}/{seed}", partial(refit, seed, change))
    for seed, change, regimes in COMMANDS if "commands" in suites else ():
        case = f"commands/{change.__name__}/{seed}{'' if regimes else '/pooled'}"
        record.measure(case, partial(command, seed, change, regimes))
    for name, (alarms, trials) in totals.items():
        print(f"{name:<16}{alarms:>4} alarms in {trials}")
