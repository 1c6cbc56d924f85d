"""Seeded runs whose results may change only on purpose. `LCM_PIN=1` records them again.

They train in float64, which autocast leaves alone, so every CPU agrees to within the tolerance.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.drawing import draw, scenes_of, schema_of
from lcm.data.sources import MemorySource
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.catalogue import make_world

PINNED = Path(__file__).with_name("pinned.json")


def from_attributes(world, seed):
    scenes, schema, _ = draw(make_world(world, seed), 300, 0)
    return Recipe(structure={"relax_steps": 20, "joint_steps": 10}), schema, scenes


def from_pixels(supervision):
    world, generator = make_world("tabletop", 0), np.random.default_rng(0)
    drawn = [world.draw(generator, "train") for _ in range(64)]
    truths, images = [each.truth for each in drawn], np.stack([each.image[::2, ::2] for each in drawn])
    schema = schema_of(truths).model_copy(update={"supervision": supervision, "image_size": (32, 32)})
    recipe = Recipe(
        perception={"steps": 10, "batch_size": 4, "resolution": 32},
        structure={"relax_steps": 2, "joint_steps": 2, "paradigm": "CRL"},
    )
    return recipe, schema, replace(scenes_of(truths, schema), images=torch.from_numpy(images))


CASES = {
    "tabletop": lambda: from_attributes("tabletop", 0),
    "messy": lambda: from_attributes("messy", 1),
    "anchored": lambda: from_pixels("anchored"),
    "none": lambda: from_pixels("none"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run_gives_its_pinned_result(case):
    recipe, schema, scenes = CASES[case]()
    trainer = Trainer(recipe, schema, MemorySource(scenes), dtype=torch.float64)
    losses = [progress.terms["loss"] for progress in trainer.run() if "loss" in progress.terms]
    edges = [f"{e.scope} {e.cause} {'->' if e.oriented else '--'} {e.effect}" for e in trainer.model.graph.edges]
    found = {"edges": edges, "losses": [round(loss, 5) for loss in losses]}
    pinned = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    if os.environ.get("LCM_PIN"):
        PINNED.write_text(json.dumps(pinned | {case: found}, indent=1) + "\n")
        pytest.skip("recorded")
    assert found["edges"] == pinned[case]["edges"]
    assert found["losses"] == pytest.approx(pinned[case]["losses"], rel=1e-3, abs=1e-3)
