"""The figures of one benchmark, saved case by case in `benchmarks/results/NAME.json` so that it can be resumed."""

import json
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from pipelines import storage
from pipelines.resources import machine_cores

RESULTS = Path(os.environ.get("LCM_BENCHMARK_RESULTS", Path(__file__).with_name("results")))


class Record:
    def __init__(self, name: str, *, fresh: bool = False) -> None:
        self.path = RESULTS / f"{name}.json"
        if fresh:
            self.path.unlink(missing_ok=True)

    @property
    def cases(self) -> dict[str, dict[str, Any]]:
        return json.loads(self.path.read_text())["cases"] if self.path.exists() else {}

    def measure(self, case: str, figures: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The figures of `case`, which are measured only if they are not saved yet."""
        if case not in self.cases:
            found = figures() | {"load_average": round(os.getloadavg()[0], 1)}
            content = {"format": 1, "hardware": hardware(), "cases": self.cases | {case: found}}
            storage.write(str(self.path), f"{json.dumps(content, indent=1)}\n".encode())
        print(case, json.dumps(self.cases[case]), flush=True)
        return self.cases[case]


def hardware() -> dict[str, Any]:
    import torch

    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return {
        "processor": names[0].partition(":")[2].strip() if names else platform.machine(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": machine_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
    } | ({"gpu": torch.cuda.get_device_name(), "torch": torch.__version__} if torch.cuda.is_available() else {})
