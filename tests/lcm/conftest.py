"""Small trained models, shared by the tests of the mathematics."""

import pytest

from benchmarks.drawing import draw
from lcm.data.sources import MemorySource
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.mechanical import Law, MechanicalWorld, Node, Predicate, Term


def _train(scenes, schema, **structure):
    recipe = Recipe(structure={"relax_steps": 20, "joint_steps": 10} | structure)
    trainer = Trainer(recipe, schema, MemorySource(scenes))
    for _ in trainer.run():
        pass
    return trainer.model


@pytest.fixture(scope="session")
def train():
    """(scenes, schema, **structure settings) -> a model, with the gradient stages cut short."""
    return _train


@pytest.fixture(scope="session")
def stacks():
    """A world with an edge of every scope, a product of causes, and a relation between unlike attributes."""
    nodes = {
        "size": Node(Law(noise="uniform"), unit=0.01, origin=5.0),
        "x": Node(Law(noise="uniform", spread=1.5)),
        "height": Node(Law((Term("size", "hinge", 0.7),), "gumbel", 0.5), unit=300.0),
        "shadow": Node(
            Law((Term("height", "saturating"), Term("light"), Term("light", weight=0.4, times="height")), spread=0.4)
        ),
    }
    on = {"x": Law((Term("x"),), spread=0.1), "height": Law((Term("size", weight=-0.8),), spread=0.1)}
    scene = {"light": Node(Law(noise="uniform"))}
    return MechanicalWorld(nodes, scene, {"on": Predicate(on, 0.6)}, {"box": 0.6, "ball": 0.4}, (1, 3))


@pytest.fixture(scope="session")
def stacked(stacks):
    return draw(stacks, 1200, 0)


@pytest.fixture(scope="session")
def stacked_model(stacked):
    return _train(stacked.scenes, stacked.schema)
