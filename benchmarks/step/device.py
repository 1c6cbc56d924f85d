"""A check of a GPU against the CPU, and its speed. It needs no Ray: `python -m benchmarks.step.device`."""

import argparse
import json
import time
from copy import deepcopy
from statistics import median

import numpy as np
import torch

from benchmarks.drawing import draw
from benchmarks.perception.stage import Stage
from lcm.data.sources import MemorySource
from lcm.distributed import SingleProcess
from lcm.metrics.graphs import compare_graphs
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.tabletop import Tabletop


def gradient_gap(stage: Stage, device: str) -> float:
    """The relative difference of one float64 gradient of perception from the CPU's."""
    encoder = Trainer(Recipe(), stage.schema, stage.source, dtype=torch.float64).model.encoder
    encoder.prepare(stage.source, SingleProcess())
    gradients = []
    for place in ("cpu", device):
        twin, scenes = deepcopy(encoder).to(place), stage.source.train[:16].to(place)
        torch.stack([*twin.losses(scenes, twin.preprocess(scenes), 0, SingleProcess()).values()]).sum().backward()
        gradients.append(torch.nn.utils.parameters_to_vector(weight.grad for weight in twin.parameters()).cpu())
    return float((gradients[0] - gradients[1]).norm() / gradients[0].norm())


def wrong_edges(device: str) -> int:
    scenes, schema, _ = draw(Tabletop(), 5000, 0)
    trainer = Trainer(Recipe(), schema, MemorySource(scenes), device=device)
    for _ in trainer.run():
        pass
    return compare_graphs(trainer.model.graph, Tabletop.graph).shd()


def speed(stage: Stage, device: str, batch: int) -> dict[str, float]:
    """Scenes per second in each stage with images. The clock is read on the steps that log, which wait for the GPU."""
    recipe = Recipe(perception={"steps": 500, "batch_size": batch}, structure={"joint_steps": 50})
    trainer, ends = Trainer(recipe, stage.schema, stage.source, device=device), {"perceive": [], "joint": []}
    for progress in trainer.run():
        if progress.terms and progress.stage in ends:
            ends[progress.stage].append((progress.step, time.perf_counter()))
    rates = {name: median(batch * steps / spent for steps, spent in np.diff(at, axis=0)) for name, at in ends.items()}
    return {name: round(rate) for name, rate in rates.items()} | {"fg_ari": stage.score(trainer.model.cpu())["fg_ari"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", type=int, nargs="*", default=[24, 256, 1024], help="the sizes to time")
    arguments = parser.parse_args()
    if arguments.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    stage = Stage.of(Tabletop(), "anchored", scenes=4096)
    gap, wrong = gradient_gap(stage, arguments.device), wrong_edges(arguments.device)
    print(json.dumps({"gradient_gap": gap, "wrong_edges": wrong}), flush=True)
    if not gap < 1e-6 or wrong:
        raise SystemExit(f"{arguments.device} does not give the right results")
    for batch in arguments.batches:
        print(json.dumps({"batch": batch} | speed(stage, arguments.device, batch)), flush=True)


if __name__ == "__main__":
    main()
