"""Edits of a supporting object, beside the world's own counterfactuals."""

from typing import Any

import networkx as nx
import numpy as np

from benchmarks.perception.stage import Stage
from lcm.composing.editing import Set
from lcm.metrics.masks import match_objects, overlaps
from lcm.model import Model
from lcm.worlds.staged import StagedWorld

SCENES = 120
CHANGES = {"move": ("x", 0.12), "resize": ("size", 0.025)}
"""Each goes towards the attribute's median, so that the result is a scene that the world could have drawn."""
PLACE = ("x", "y")


def counterfactuals(stage: Stage, model: Model) -> dict[str, Any]:
    """Errors are distances, in image widths, between a descendant's displacement and its true one.

    Descendants and others are those of the true scene graph, so a relation that the model gets wrong counts against it.
    """
    world, (drawn, scenes) = stage.world, stage.held_out()
    assert isinstance(world, StagedWorld)
    seen, names = model.infer(scenes[:SCENES]), [each.name for each in model.found.attributes]
    assert seen.masks is not None
    tables = overlaps(np.array([scene.mask for scene in drawn[:SCENES]]), seen.masks.numpy())
    figures = {}
    for kind, (name, step) in CHANGES.items():
        middle = np.median([each["attributes"][name] for scene in drawn for each in scene.truth["objects"]])
        errors, others_changed = [], []
        for row, table in enumerate(tables):
            truth, slots = drawn[row].truth, {index: slot for slot, index in match_objects(table).items()}
            forest = nx.DiGraph((link["object"], link["subject"]) for link in truth["relations"])
            if not forest or (support := truth["relations"][0]["object"]) not in slots:
                continue
            old, before = truth["objects"][support]["attributes"][name], seen.objects.values[row].numpy()
            change, below = np.copysign(step, middle - old), nx.descendants(forest, support)
            true = _places(world.counterfactual(truth, support, name, old + change).truth) - _places(truth)
            edit = Set(slots[support], name, before[slots[support], names.index(name)] + change)
            after = [
                model.edit(scenes[row : row + 1], edit, propagate=flow).objects.values[0] for flow in (True, False)
            ]
            for index, slot in slots.items():
                moves = np.array([values[slot].numpy() - before[slot] for values in after])
                if index in below:
                    errors.append(np.linalg.norm(moves[:, [names.index(axis) for axis in PLACE]] - true[index], axis=1))
                elif index != support:
                    others_changed.append(np.nanmax(np.abs(moves[0])) > 1e-5)
        with_effects, without = np.mean(errors, axis=0)
        figures[kind] = {
            "descendants": len(errors),
            "error": round(with_effects, 4),
            "error_without_propagation": round(without, 4),
            "ratio": round(with_effects / without, 3),
            "others": len(others_changed),
            "others_changed": int(np.sum(others_changed)),
        }
    return figures


def _places(truth: dict[str, Any]) -> np.ndarray:
    return np.array([[each["attributes"][axis] for axis in PLACE] for each in truth["objects"]])
