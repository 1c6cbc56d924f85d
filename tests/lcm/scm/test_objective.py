from dataclasses import replace

import pytest
import torch

from benchmarks.drawing import draw
from lcm.data.sources import MemorySource
from lcm.scm.jacobian import slopes
from lcm.scm.objective import Multipliers
from lcm.settings import LagrangianSettings, Recipe
from lcm.training import Trainer
from lcm.worlds.catalogue import make_world


def test_multipliers_rise_only_while_a_cycle_is_left():
    settings = LagrangianSettings(growth=3)
    assert Multipliers(1.0, 2.0).updated(torch.tensor(0.5), settings) == Multipliers(2.0, 6.0)
    assert Multipliers(1.0, 2.0).updated(torch.tensor(0.0), settings) == Multipliers(1.0, 2.0)


def test_mechanism_consistency_holds_a_rare_class_to_the_shared_mechanism():
    world = replace(make_world("rare-class"), labels={"common": 0.99, "rare": 0.01})
    scenes, schema, _ = draw(world, 600, 0)

    def gap(gamma):
        recipe = Recipe(objective={"gamma": gamma}, structure={"relax_steps": 0, "joint_steps": 100})
        trainer = Trainer(recipe, schema, MemorySource(scenes))
        logged = [progress.terms for progress in trainer.run() if progress.terms][-1]["mc"]
        g_z = trainer.model.g_z
        common, rare = (
            slopes(g_z.structure.base, g_z.table(replace(scenes, labels=torch.full_like(scenes.labels, label))))[:, :-1]
            for label in (0, 1)
        )
        measured = (common - rare).square().sum((0, 1)).sqrt().mean().item()
        assert logged == pytest.approx(measured, abs=0.01)
        return measured

    assert gap(Recipe().objective.gamma) < gap(0.0) / 5
