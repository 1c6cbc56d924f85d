"""The data sets of the graph benchmarks, written once by `lcm generate`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

WORK = Path(os.environ.get("LCM_BENCHMARK_FOLDER", Path(tempfile.gettempdir()) / "lcm-benchmarks")) / "graphs"
SEEDS = range(2000, 2012)
"""Of the `random` worlds that are scored. The search was designed on seeds below 2000."""
MLP_SEEDS = range(1000, 1003)
"""Of the worlds on which the slow peer runs."""
SCENES = 10_000


def lcm(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "cluster", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def data_set(world: str, seed: int, scenes: int = SCENES) -> Path:
    folder = WORK / f"{world}-{seed}-{scenes}"
    if not (done := folder.with_suffix(".done")).exists():
        lcm("generate", "--world", world, "--world-seed", seed, "--scenes", scenes, "--no-images", "--out", folder)
        done.touch()
    return folder
