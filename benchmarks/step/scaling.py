"""What Ray costs, what a second worker gains, and what follows for many GPUs. The stage timed is `perceive`."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

import torch

from benchmarks.work import data_set
from cluster.session import connect
from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.data.sources import MemorySource
from lcm.model import Model
from lcm.training import Trainer
from pipelines.settings import Settings, override
from pipelines.shards.listing import list_shards

if TYPE_CHECKING:
    from pipelines.data.prepared import Prepared

ROUNDS, FIRST, LAST, BATCH = 3, 110, 250, Settings().perception.batch_size
BYTES_PER_SECOND, HOP_SECONDS = 1.25e9, 30e-6
"""Assumed for the estimate: 10 Gbit/s between nodes, and 30 µs for each hop of a collective's tree."""


def _settings(batch: int, **run: int) -> Settings:
    return override(Settings(), {"perception": {"steps": LAST, "batch_size": batch}, "run": run})


def _in_memory(schema: Schema, scenes: Scenes, threads: int, batch: int = BATCH) -> float:
    """Scenes per second."""
    torch.set_num_threads(threads)
    trainer = Trainer(_settings(batch).recipe, schema, MemorySource(scenes))
    ends = {progress.step: time.perf_counter() for progress in trainer.run("perceive")}
    return batch * (LAST - FIRST) / (ends[LAST] - ends[FIRST])


def _through_ray(data: "Prepared", workers: int, threads: int, batch: int = BATCH) -> tuple[float, float]:
    """Scenes per second, and the share of the time spent waiting for data."""
    from pipelines.train import train
    from pipelines.training.folder import RunFolder

    with tempfile.TemporaryDirectory() as out:
        train(_settings(batch, workers=workers, threads=threads), data, out, until="perceive")
        rows = [row for row in RunFolder(out).curves() if row["step"] >= FIRST]
    step = (rows[-1]["seconds"] - rows[0]["seconds"]) / (LAST - FIRST)
    return batch / step, fmean(row["waited"] for row in rows) / step


def _scenes() -> tuple["Prepared", Scenes]:
    from pipelines.data.prepared import prepare

    data = prepare(list_shards(str(data_set("tabletop", 0, 10_000, images=True))), Settings().data)
    return data, Scenes.concatenate(list(data.source().scan("train", 1024)))


def _apart(schema: Schema, scenes: Scenes, processes: int, threads: int, batch: int = BATCH) -> float:
    """Scenes per second of independent processes, with no Ray running."""
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        runs = [pool.submit(_in_memory, schema, scenes, threads, batch) for _ in range(processes)]
        return sum(run.result() for run in runs)


def _beside_memory() -> dict[str, float]:
    with connect("local"):
        data, scenes = _scenes()
        ray, waiting = _through_ray(data, 1, 2)
    bare = _apart(data.schema, scenes, 1, 2)
    return {
        "in_memory_scenes_per_second": bare,
        "ray_scenes_per_second": ray,
        "ray_over_memory": ray / bare,
        "waiting_share": waiting,
    }


def _two_workers() -> dict[str, float]:
    with connect("local"):
        data, scenes = _scenes()
        shared, doubled, one = (_through_ray(data, *shape)[0] for shape in ((2, 1), (2, 1, 2 * BATCH), (1, 1)))
    apart = partial(_apart, data.schema, scenes)
    return {
        "one_core_worker_scenes_per_second": one,
        "two_processes_over_one": apart(2, 1) / apart(1, 1),
        "two_workers_over_one_same_batch_each": doubled / one,
        "two_workers_over_one_same_batch_in_all": shared / one,
        "one_scene_step_seconds": 1 / apart(1, 1, batch=1),
        "gradient_bytes": sum(weight.nbytes for weight in Model(data.schema, Settings().perception, 0).parameters()),
    }


def _medians(figures: Callable[[], dict[str, float]]) -> dict[str, Any]:
    """Each figure in every round, and its median: a shared machine drifts by a tenth within minutes."""
    rounds = [figures() for _ in range(ROUNDS)]
    columns = {name: [round(each[name], 4) for each in rounds] for name in rounds[0]}
    return {name: median(column) for name, column in columns.items()} | {"rounds": columns}


def through_ray() -> dict[str, Any]:
    return _medians(_beside_memory)


def measure() -> dict[str, Any]:
    found = _medians(_two_workers)
    dispatch, size = found["one_scene_step_seconds"], found["gradient_bytes"]
    return found | {"estimate": {gpus: _estimate(gpus, dispatch, size) for gpus in (1, 8, 64)}}


def _estimate(gpus: int, dispatch: float, size: float, batch: int = 256) -> dict[str, float]:
    """A GPU's step is taken to last as long as the host needs to issue it, which is the CPU's time for one scene."""
    exchange = 2 * (gpus - 1) / gpus * size / BYTES_PER_SECOND + 4 * (gpus - 1).bit_length() * HOP_SECONDS
    step = dispatch + exchange
    return {"scenes_per_second": round(gpus * batch / step, -3), "efficiency": round(dispatch / step, 2)}
