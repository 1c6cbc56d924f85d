"""Speed beside Slot Attention. These cases are timed, so they need a quiet machine."""

import time
from itertools import islice
from statistics import median

import numpy as np
import torch

from benchmarks.perception import peer
from benchmarks.perception.stage import Stage
from lcm.perception.settings import PerceptionSettings
from lcm.settings import Recipe, StructureSettings
from lcm.training import Trainer
from lcm.worlds.tabletop import Tabletop

TARGET, PATIENCE, SCORED = 0.85, 20, 200


def steps() -> dict[str, float]:
    """Scenes per second in a step of perception alone, in a step with all four terms, and in inference."""
    stage = Stage.of(Tabletop(), "anchored")
    recipe = Recipe(perception=PerceptionSettings(steps=500), structure=StructureSettings(joint_steps=40))
    trainer, size = Trainer(recipe, stage.schema, stage.source), recipe.perception.batch_size
    ends: dict[str, list[float]] = {}
    for progress in trainer.run():
        ends.setdefault(progress.stage, []).append(time.perf_counter())
    ends["peer"] = list(islice(peer.train(peer.Peer(), stage, size, warm_up=1), 8))
    rates = {name: size / median(np.diff(ends[name])) for name in ("perceive", "joint", "peer")}

    scenes, began = stage.held_out()[1], time.perf_counter()
    trainer.model.infer(scenes)
    rates["infer"] = len(scenes) / (time.perf_counter() - began)
    figures = {f"{name}_scenes_per_second": round(rate, 1) for name, rate in rates.items()}
    ratios = {f"{name}_over_peer": round(rates[name] / rates["peer"], 1) for name in ("perceive", "joint")}
    return figures | ratios | {"threads": torch.get_num_threads()}


def race() -> dict[str, float]:
    """Seconds of training until FG-ARI reaches `TARGET` from images alone, and the peer's in `PATIENCE` times that."""
    stage = Stage.of(Tabletop(), "none")
    drawn, scenes = stage.held_out()
    trainer, true = Trainer(Recipe(), stage.schema, stage.source), np.array([scene.mask for scene in drawn[:SCORED]])
    vision, seconds, reached, resumed = trainer.model.vision, 0.0, 0.0, time.perf_counter()
    assert vision is not None
    for progress in trainer.run("perceive"):
        if progress.step % 50 == 0:
            seconds += time.perf_counter() - resumed
            reached = peer.mean_ari(true, vision.render(trainer.model.perceive(scenes[:SCORED])).masks.numpy())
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
