"""Training under a clock, with a count of the operations that make the host wait for a GPU."""

import os
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np
import torch

from lcm.training import Trainer

STORED_STEP = 8
"""Of each stage. The loss that is logged two steps later depends on the weights and on the optimiser's state."""


@dataclass
class StageLog:
    seconds: float = 0.0
    steps: int = 0
    silent_steps: int = 0  # those that do not log
    waits: Counter[str] = field(default_factory=Counter)  # in the silent steps, by source line
    losses: dict[int, float] = field(default_factory=dict)  # by step
    clock: dict[int, float] = field(default_factory=dict)  # at the same steps, when the GPU has caught up
    snapshot: bytes | None = None

    def figures(self) -> dict[str, Any]:
        figures = {"seconds": round(self.seconds, 1), "steps": self.steps}
        if len(self.clock) < 2:
            return figures
        each = median(np.diff([*self.clock.values()]) / np.diff([*self.clock]))
        return figures | {"step_milliseconds": round(1000 * each, 1), "silent_steps": self.silent_steps}


def watch(trainer: Trainer, until: str | None = None) -> dict[str, StageLog]:
    """Train. What a stage does after its last step is timed with the next stage's first."""
    logs: dict[str, StageLog] = {}
    with _waits(trainer.model.device) as caught:
        began = time.perf_counter()
        for progress in trainer.run(until):
            log = logs.setdefault(progress.stage, StageLog())
            log.seconds, log.steps = log.seconds + time.perf_counter() - began, log.steps + 1
            if "loss" in progress.terms:
                log.losses[progress.stage_step] = progress.terms["loss"]
                log.clock[progress.stage_step] = log.seconds
            elif log.losses:
                log.silent_steps += 1
                lines = (each for each in caught if "synchronizing" in str(each.message))
                log.waits.update(f"{os.path.relpath(each.filename)}:{each.lineno}" for each in lines)
            if log.losses and progress.stage_step == STORED_STEP:
                log.snapshot = trainer.snapshot()
            caught.clear()
            began = time.perf_counter()
    return logs


@contextmanager
def _waits(device: torch.device) -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        if device.type != "cuda":
            yield caught
            return
        torch.cuda.set_sync_debug_mode("warn")
        try:
            caught.clear()
            torch.ones((), device=device).item()
            assert any("synchronizing" in str(each.message) for each in caught), "torch reports no waits"
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode("default")
