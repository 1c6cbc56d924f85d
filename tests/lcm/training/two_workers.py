"""Trains in float64 as one of SIZE workers, and saves what it logged and learnt: two_workers.py FOLDER RANK SIZE."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from benchmarks.drawing import scenes_of, schema_of
from lcm.data.sources import MemorySource
from lcm.distributed import ProcessGroup
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.tabletop import Tabletop

folder, rank, size = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo", f"file://{folder}/store-{size}", rank=rank, world_size=size)
world, generator = Tabletop(), np.random.default_rng(0)
drawn = [world.draw(generator, "train") for _ in range(400)]
schema = schema_of([each.truth for each in drawn])
scenes = scenes_of([each.truth for each in drawn], schema)
pictured = replace(scenes, images=torch.from_numpy(np.stack([each.image[::2, ::2] for each in drawn])))[:60]
regime = torch.arange(len(scenes)) % 3
intervened = (scenes.present & (regime == 2)[:, None])[..., None] & (torch.arange(scenes.values.shape[2] + 1) == 1)
shifted = scenes.values.clone()
shifted[regime == 1, :, 0] *= 3
jobs = {
    "regimes": (
        replace(
            scenes, values=shifted, scene_values=(regime == 2).double()[:, None], regime=regime, intervened=intervened
        ),
        schema.model_copy(update={"regimes": ("a", "b", "c"), "interventions": True}),
        Recipe(structure={"relax_steps": 2, "joint_steps": 2, "paradigm": "CRL"}),
    ),
    "attributes": (
        replace(scenes, values=scenes.values[..., 1:]),  # The first, the hue, would make the search four times as long.
        schema.model_copy(update={"attributes": schema.attributes[1:]}),
        Recipe(structure={"relax_steps": 20, "joint_steps": 20}, lagrangian={"interval": 4}),
    ),
    "pixels": (
        pictured,
        schema.model_copy(update={"supervision": "anchored", "image_size": (32, 32)}),
        Recipe(
            perception={"steps": 20, "batch_size": 4}, structure={"relax_steps": 4, "joint_steps": 4, "paradigm": "CRL"}
        ),
    ),
}
for name, (data, its_schema, recipe) in jobs.items():
    source, comm = MemorySource(data, 0, rank, size), ProcessGroup(torch.device("cpu"))
    trainer = Trainer(recipe, its_schema, source, comm, dtype=torch.float64)
    logs = [(progress.stage, progress.terms) for progress in trainer.run()]
    weights = [
        tensor for each in trainer.model.g_z.structure.equations() for tensor in each.mechanism.parameters()
    ] + list(trainer.model.parameters())
    edges = [(edge.cause, edge.effect, edge.predicate) for edge in trainer.model.graph.edges]
    torch.save({"logs": logs, "weights": weights, "edges": edges}, folder / f"{name}-{rank}-{size}.pt")
