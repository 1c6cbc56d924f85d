"""Runs from pixels, with default settings, on 20,000 scenes. Name cases to run only those; each takes minutes.

A case of a world is WORLD-SUPERVISION-SEED. The seed draws the scenes and the weights and, for `sprites`, the world.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import torch

from benchmarks.perception import outside
from benchmarks.perception.agreement import agreement
from benchmarks.perception.counterfactuals import counterfactuals
from benchmarks.perception.identifiability import outside_the_strip
from benchmarks.perception.stage import HELD_OUT, Stage, draw, unlabelled
from benchmarks.record import Record
from benchmarks.work import WORK
from lcm.data.schema import Supervision
from lcm.graph import Graph
from lcm.metrics.graphs import compare_graphs
from lcm.model import Model
from lcm.settings import ObjectiveSettings, Recipe
from lcm.worlds.catalogue import make_world
from pipelines import storage

NAMED = ("x", "y", "size", "hue")
FOLDER = WORK / "perception"
CASES = (
    *(f"tabletop-labels-{seed}" for seed in range(3)),
    *(f"sprites-labels-{seed}" for seed in (100, 101, 102)),
    *("sprites-none-100", "solids-anchored-0", "strip-none-0", "tetrominoes", "kandinsky", "agreement"),
)


def world_case(case: str) -> dict[str, Any]:
    """Seed 0 of a world with an `unseen` split also gives β = 0, from the same first stage."""
    name, supervision, number = case.split("-")
    seed = int(number)
    stage = Stage.of(make_world(name, seed if name == "sprites" else 0), cast(Supervision, supervision), seed)
    perception, first = stage.train(Recipe(seed=seed), until="perceive")
    model, rest = stage.train(Recipe(seed=seed), perception)
    storage.write(str(FOLDER / f"{case}.safetensors"), model.to_bytes())
    edges = [f"{edge.cause}>{edge.effect} {edge.predicate or ''}".strip() for edge in model.graph.edges]
    figures: dict[str, Any] = {
        **stage.score(model),
        "seconds": round(first + rest),
        "threads": torch.get_num_threads(),
        "edges": edges,
        "withheld": model.graph.withheld,
    }
    if supervision != "anchored" and not stage.world.graph.withheld:
        figures["named_mcc"] = round(fmean(figures[f"correlation/{each}"] for each in NAMED), 4)
        figures["named_edge_f1"] = round(compare_graphs(_named(model.graph), _named(stage.world.graph)).f1(), 4)
    if seed == 0 and name in ("tabletop", "solids"):
        figures["counterfactuals"] = counterfactuals(stage, model)

    def unseen(model: Model) -> dict[str, float]:
        scores = stage.score(model, "unseen")
        scores = {key: scores[key] for key in ("fg_ari", "mse", "mcc", "f1_per_scene", "right_count") if key in scores}
        return scores | (outside_the_strip(stage, model) if name == "strip" else {})

    if seed == 0 and "unseen" in stage.world.splits:
        without, _ = stage.train(Recipe(seed=seed, objective=ObjectiveSettings(beta=0)), perception)
        figures |= {"unseen": unseen(model), "unseen_without_cc": unseen(without)}
    return figures


def _named(graph: Graph) -> Graph:
    return graph.model_copy(update={"edges": [e for e in graph.edges if e.cause in NAMED and e.effect in NAMED]})


def seeds_agree() -> dict[str, Any]:
    """Of the models that the three `tabletop` cases have left."""
    models = [Model.from_bytes((FOLDER / f"{case}.safetensors").read_bytes()) for case in CASES[:3]]
    return agreement(models, unlabelled(draw(make_world("tabletop", 0), "train", HELD_OUT, 2**31), models[0].schema))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--tetrominoes", type=Path, help="a TFRecord file of DeepMind's Tetrominoes")
    parser.add_argument("--kandinsky", type=Path, help="a folder of Kandinsky patterns")
    parser.add_argument("--fresh", action="store_true")
    arguments = parser.parse_args()
    record = Record("perception", fresh=arguments.fresh)
    others: dict[str, Callable[[Path, Path], dict[str, Any]]] = {
        "tetrominoes": outside.tetrominoes,
        "kandinsky": outside.kandinsky,
    }
    for case in arguments.cases:
        if case not in others:
            record.measure(case, seeds_agree if case == "agreement" else partial(world_case, case))
        elif source := getattr(arguments, case):
            record.measure(case, partial(others[case], source, FOLDER / case))
        else:
            print(f"{case} is skipped: it needs --{case}")


if __name__ == "__main__":
    main()
