"""What Ray costs, what a second worker gains, and what follows for many GPUs. The stage timed is `perceive`."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean
from typing import Any

import torch

from benchmarks.work import data_set
from cluster.session import connect
from lcm.memory import MemorySource
from lcm.scenes import Scenes
from lcm.schema import Schema
from lcm.training import Trainer
from pipelines.settings import Settings, override
from pipelines.shards.listing import list_shards

FIRST, LAST, BATCH = 110, 250, Settings().perception.batch_size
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


def measure() -> dict[str, Any]:
    with connect("local"), ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        from pipelines.data.prepared import prepare
        from pipelines.training.folder import RunFolder
        from pipelines.training.run import train

        data = prepare(list_shards(str(data_set("tabletop", 0, 10_000, images=True))), Settings().data)
        scenes = Scenes.concatenate(list(data.source().scan("train", 1024)))

        def through_ray(batch: int, workers: int, threads: int) -> tuple[float, float]:
            with tempfile.TemporaryDirectory() as out:
                train(_settings(batch, workers=workers, threads=threads), data, out, until="perceive")
                rows = [row for row in RunFolder(out).curves() if row["step"] >= FIRST]
            step = (rows[-1]["seconds"] - rows[0]["seconds"]) / (LAST - FIRST)
            return batch / step, fmean(row["waited"] for row in rows) / step

        def apart(processes: int, threads: int, batch: int = BATCH) -> float:
            runs = [pool.submit(_in_memory, data.schema, scenes, threads, batch) for _ in range(processes)]
            return sum(run.result() for run in runs)

        bare, (ray, waiting) = apart(1, 2), through_ray(BATCH, 1, 2)
        alone, pair = apart(1, 1), apart(2, 1)
        one, shared, doubled = (through_ray(*shape, 1)[0] for shape in ((BATCH, 1), (BATCH, 2), (2 * BATCH, 2)))
        dispatch = 1 / apart(1, 1, batch=1)
    model = Trainer(Settings().recipe, data.schema, MemorySource(scenes)).model
    size = sum(weight.nbytes for weight in model.parameters())
    return {
        "in_memory_scenes_per_second": round(bare),
        "ray_scenes_per_second": round(ray),
        "ray_over_memory": round(ray / bare, 3),
        "waiting_share": round(waiting, 4),
        "one_core_worker_scenes_per_second": round(one),
        "two_processes_over_one": round(pair / alone, 2),
        "two_workers_over_one_same_batch_each": round(doubled / one, 2),
        "two_workers_over_one_same_batch_in_all": round(shared / one, 2),
        "one_scene_step_milliseconds": round(1000 * dispatch, 1),
        "gradient_bytes": size,
        "estimate": {gpus: _estimate(gpus, dispatch, size) for gpus in (1, 8, 64)},
    }


def _estimate(gpus: int, dispatch: float, size: int, batch: int = 256) -> dict[str, float]:
    """A GPU's step is taken to last as long as the host needs to issue it, which is the CPU's time for one scene."""
    exchange = 2 * (gpus - 1) / gpus * size / BYTES_PER_SECOND + 4 * (gpus - 1).bit_length() * HOP_SECONDS
    step = dispatch + exchange
    return {"scenes_per_second": round(gpus * batch / step, -3), "efficiency": round(dispatch / step, 2)}
