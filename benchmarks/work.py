"""Where benchmarks keep their data and runs, and how they call the product."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

WORK = Path(os.environ.get("LCM_BENCHMARK_FOLDER", Path(tempfile.gettempdir()) / "lcm-benchmarks"))


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return round(time.perf_counter() - began, 3)


def call(module: str, *words: object) -> str:
    """The standard output of `python -m module`."""
    command = [sys.executable, "-m", module, *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def lcm(*words: object) -> str:
    return call("cluster", *words)


def data_set(world: str, world_seed: int, scenes: int, *, images: bool = False, seed: int = 0) -> Path:
    """Shards, written once."""
    folder = WORK / "data" / f"{world}-{world_seed}-{scenes}-{seed}{'-images' * images}"
    if not (done := folder.with_suffix(".done")).exists():
        from cluster.session import connect

        with connect("local"):
            from pipelines.generate import generate

            generate(world, scenes, str(folder), world_seed=world_seed, seed=seed, images=images)
        done.touch()
    return folder
