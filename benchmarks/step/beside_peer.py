"""Speed beside Slot Attention. These cases are timed, so they need a quiet machine."""

import time
from itertools import islice
from statistics import median
from typing import Any

import numpy as np
import torch

from benchmarks.perception.stage import Stage
from benchmarks.step import peer
from lcm.perception.settings import PerceptionSettings
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.tabletop import Tabletop

TARGET, PATIENCE, SCORED = 0.85, 20, 200
PUBLISHED_BATCH = 64


def steps() -> dict[str, Any]:
    """Scenes per second with perception alone and with all four terms, at our batch size and at the peer's."""
    stage = Stage.of(Tabletop(), "anchored", scenes=3000)
    searched = Trainer(Recipe(perception=PerceptionSettings(steps=500)), stage.schema, stage.source)
    for _ in searched.run("search"):
        pass
    figures: dict[str, Any] = {"threads": torch.get_num_threads(), "relations": len(searched.model.graph.predicates)}
    for size in (PerceptionSettings().batch_size, PUBLISHED_BATCH):
        recipe = Recipe(perception=PerceptionSettings(batch_size=size))
        ends = {"peer": list(islice(peer.train(peer.Peer(), stage, size, warm_up=1), 3))}
        for name, snapshot in (("perceive", None), ("joint", searched.snapshot())):
            trainer = Trainer(recipe, stage.schema, stage.source, snapshot=snapshot)
            ends[name] = [time.perf_counter() for _ in islice(trainer.run(), 24)]
        rates = {name: size / median(np.diff(moments)) for name, moments in ends.items()}
        figures[f"batch {size}"] = {f"{name}_scenes_per_second": round(rate, 1) for name, rate in rates.items()} | {
            f"{name}_over_peer": round(rates[name] / rates["peer"], 1) for name in ("perceive", "joint")
        }
    return figures


def race() -> dict[str, float]:
    """Seconds of training until FG-ARI reaches `TARGET` from images alone, and the peer's in `PATIENCE` times that."""
    stage = Stage.of(Tabletop(), "none", scenes=10_000)
    drawn, scenes = stage.held_out()
    trainer, true = Trainer(Recipe(), stage.schema, stage.source), np.array([scene.mask for scene in drawn[:SCORED]])
    seconds, reached, resumed = 0.0, 0.0, time.perf_counter()
    for progress in trainer.run("perceive"):
        if progress.step % 50 == 0:
            seconds += time.perf_counter() - resumed
            reached = peer.mean_ari(true, trainer.model.encode(scenes[:SCORED]).masks().numpy())
            if reached >= TARGET:
                break
            resumed = time.perf_counter()

    # Small batches and a short warm-up give the peer the most steps at its full rate in so little time.
    torch.manual_seed(0)
    rival = peer.Peer()
    taken = next(n for n, spent in enumerate(peer.train(rival, stage, 8, warm_up=100), 1) if spent > PATIENCE * seconds)
    return {
        "seconds": round(seconds, 1),
        "fg_ari": reached,
        "peer_seconds": round(PATIENCE * seconds),
        "peer_steps": taken,
        "peer_fg_ari": peer.segmentation(rival, stage, SCORED),
        "threads": torch.get_num_threads(),
    }
