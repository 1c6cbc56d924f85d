"""What each part of the objective does, and how true the Jacobian is: `python -m benchmarks.graphs.ablation`."""

from collections import deque
from functools import partial
from typing import Any

import torch

from benchmarks.drawing import Truth, draw, scenes_of
from benchmarks.graphs.oracle import true_slopes
from benchmarks.record import Record
from lcm.data.sources import MemorySource
from lcm.graph import Edge, Graph
from lcm.metrics import measure, score
from lcm.metrics.graphs import compare_graphs
from lcm.model import Model
from lcm.overrides import override
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.catalogue import rare_class
from lcm.worlds.drawn_at_random import random_world
from lcm.worlds.mechanical import MechanicalWorld
from lcm.worlds.wild import wild_world

SCENES = 5000
SEEDS = (1001, 1003)
"""The first two from 1000 on whose worlds have relations and several labels."""


VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "no search": {},
    "no search, no DAG": {"objective": {"delta": 0}},
    "no gradient learner": {"structure": {"relax_steps": 0}},
    "no DAG": {"objective": {"delta": 0}},
    "no MC": {"objective": {"gamma": 0}},
    **{name: {"structure": {"paradigm": name}} for name in ("IF", "NICA", "CRL")},
}
WILD_SEEDS, WILD_SCENES = range(4), 2500
WILD_VARIANTS = ("default", "no search", "no gradient learner")
WEIGHTS = {
    "objective.delta": (0.1, 10),
    "lagrangian.alpha": (1,),
    "lagrangian.rho": (0.1, 30),
    "lagrangian.growth": (1.2, 4),
    "lagrangian.interval": (10, 100),
}
"""The ends of the sweep's ranges. With one label, as in `wild` worlds, γ does not act."""


def train(world: MechanicalWorld, variant: str, count: int = SCENES, **settings: Any) -> Model:
    """Without the search, the graph is the one that the gradient learner proposes, and there are no equations."""
    scenes, schema, _ = draw(world, count, 0)
    trainer = Trainer(override(Recipe(**VARIANTS[variant]), settings), schema, MemorySource(scenes))
    deque(trainer.run("relax" if (alone := "no search" in variant) else None), maxlen=0)
    if alone:
        trainer.model.graph = gradient_graph(trainer)
    return trainer.model


def gradient_graph(trainer: Trainer) -> Graph:
    """The graph that the stage `relax` has proposed."""
    graph, estimate = trainer.model.graph, trainer.context.state.estimate
    assert estimate is not None
    names = graph.attributes + graph.scene_attributes
    edges = [
        Edge(cause=names[cause], effect=names[effect], scope="object" if cause < len(graph.attributes) else "scene")
        for cause, effect in estimate.proposed
    ]
    return graph.model_copy(update={"edges": edges})


def compare_jacobians(model: Model, world: MechanicalWorld, truths: list[Truth]) -> dict[str, float]:
    """The learnt C, under the relations that the model asserts, beside the true one."""
    scales = [variable.scale for variable in model.g_z.expansion.variables[:-1]]
    pairs = []
    for truth, jacobian in zip(truths, model.jacobian(scenes_of(truths, model.schema)), strict=True):
        true = true_slopes(world, truth, scales)
        pairs.append(torch.stack([torch.eye(len(true)) - jacobian[: len(true), : len(true)], true]).flatten(1))
    found, true = torch.cat(pairs, dim=1)
    return {
        "jacobian_support_f1": float(2 * ((found != 0) & (true != 0)).sum() / ((found != 0).sum() + (true != 0).sum())),
        "jacobian_correlation": float(torch.stack([found, true])[:, (found != 0) | (true != 0)].corrcoef()[0, 1]),
        "jacobian_relative_error": float((found - true).norm() / true.norm()),
    }


def ablate(world: MechanicalWorld, variant: str) -> dict[str, float]:
    model = train(world, variant)
    if not model.g_z.structure.base:
        return {"shd": compare_graphs(model.graph, world.graph).shd()}
    held = draw(world, 2000, 1, model.schema)
    scores = score(measure(model.infer(held.scenes), model.found, held.truths), model.graph, world.graph)
    figures = {key: scores[key] for key in ("nll", "f1_object", "f1_scene", "f1_relation", "shd", "f1_per_scene")}
    figures |= compare_jacobians(model, world, held.truths[:200]) if variant == "default" else {}
    return {key: round(value, 3) for key, value in figures.items()}


def on_wild_worlds(variant: str, **settings: Any) -> dict[str, Any]:
    """They have no relations and no hidden causes, which only the search can find."""
    worlds = [wild_world(seed, predicates=0, hidden=()) for seed in WILD_SEEDS]
    found = (compare_graphs(train(each, variant, WILD_SCENES, **settings).graph, each.graph) for each in worlds)
    return {"edges": sum(len(each.graph.edges) for each in worlds), "shd": [each.shd() for each in found]}


def rare(variant: str) -> dict[str, float]:
    world = rare_class(0)
    model, figures = train(world, variant), {}
    for label in ("common", "rare"):
        truths = draw(world, 200, 1).truths
        truths = [truth | {"objects": [each | {"label": label} for each in truth["objects"]]} for truth in truths]
        figures[f"{label}_relative_error"] = round(
            compare_jacobians(model, world, truths)["jacobian_relative_error"], 3
        )
    return figures


if __name__ == "__main__":
    record = Record("graphs-ablation")
    for seed in SEEDS:
        world = random_world(seed)
        for variant in VARIANTS:
            record.measure(f"random/{seed}/{variant}", partial(ablate, world, variant))
    for variant in ("default", "no MC"):
        record.measure(f"rare-class/{variant}", partial(rare, variant))
    for variant in WILD_VARIANTS:
        record.measure(f"wild/{variant}", partial(on_wild_worlds, variant))
    for name, values in WEIGHTS.items():
        for value in values:
            record.measure(f"wild/no search/{name}={value}", partial(on_wild_worlds, "no search", **{name: value}))
