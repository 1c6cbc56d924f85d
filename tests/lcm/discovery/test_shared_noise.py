"""Hidden causes within an object."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, stats

import lcm
from benchmarks.drawing import draw
from lcm.composing.editing import Add, Set
from lcm.graph import Confounded
from lcm.metrics.graphs import compare_graphs
from lcm.model import Model
from lcm.scm.likelihood import log_likelihood
from lcm.worlds.mechanical import Law, MechanicalWorld, Node, Term

NODES = {
    "vigour": Node(Law(), hidden=True),
    "water": Node(Law(noise="uniform")),
    "height": Node(Law((Term("vigour"), Term("water", "valley", 0.8)), spread=0.5)),
    "leaves": Node(Law((Term("vigour", "saturating", 0.8),), "laplace", 0.5)),
    "roots": Node(Law((Term("vigour", weight=-0.9),), spread=0.6)),
    "seeds": Node(Law((Term("vigour", "hinge"),), spread=0.5)),
}
FIELD = MechanicalWorld(NODES, {}, {}, {"plant": 1.0}, (1, 2))
QUICK = {"structure": {"relax_steps": 5, "joint_steps": 0}}


@pytest.fixture(scope="module")
def field():
    return draw(FIELD, 1000, 0)


@pytest.fixture(scope="module")
def model(train, field):
    return Model.from_bytes(train(field.scenes, field.schema).to_bytes())


def test_it_is_reported_and_the_real_edge_beside_it_is_the_only_one(model):
    assert model.graph.confounded == FIELD.graph.confounded
    assert compare_graphs(model.graph, FIELD.graph).shd() == 0


def test_the_likelihood_is_the_integral_over_it(model, field):
    g_z, scenes = model.g_z.to("cpu", torch.float64), field.scenes[(field.scenes.count == 1).nonzero()[:40, 0]]
    grid = torch.linspace(-5, 5, 201, dtype=torch.float64)
    given = torch.stack([log_likelihood(g_z.structure, g_z.table(scenes, hidden=each.expand(1, 40))) for each in grid])
    expected = torch.tensor(integrate.simpson(given.T.exp().numpy() * stats.norm.pdf(grid), x=grid)).log()
    units = torch.tensor([each.scale for each in g_z.expansion.variables[:5]]).log().sum()
    assert (units - g_z.explain(scenes).nll - expected).abs().mean() < 0.05


def test_each_sampled_object_has_its_own_and_an_edit_keeps_it(model, field):
    leaves, roots = (model.graph.attributes.index(name) for name in ("leaves", "roots"))
    sampled, data = model.sample(1000, labels=["plant"] * 2).objects.values, field.scenes.values
    found, true = (stats.pearsonr(each[:, 0, leaves], each[:, 0, roots]).statistic for each in (sampled, data))
    assert found == pytest.approx(true, abs=0.08)
    assert abs(stats.pearsonr(sampled[:, 0, leaves], sampled[:, 1, roots]).statistic) < 0.12
    edited = model.edit(field.scenes[:1], Set(0, "leaves", 3.0), Add("plant")).objects.values
    assert edited[0, 0, roots] == data[0, 0, roots]
    assert edited[0, int(field.scenes.count[0])].isfinite().all()


def test_two_attributes_with_causes_of_their_own_are_confounded_and_not_joined():
    x, y, hidden, *noise = np.random.default_rng(0).normal(size=(5, 2000))
    frame = {"x": x, "y": y, "a": np.sin(2 * x) + hidden + 0.5 * noise[0], "b": np.abs(y) + hidden + 0.5 * noise[1]}
    graph = lcm.fit(pd.DataFrame(frame), settings=QUICK).graph
    assert graph.confounded == [Confounded(attributes=["a", "b"], level="object")]
    assert {(edge.cause, edge.effect) for edge in graph.edges} == {("x", "a"), ("y", "b")}


@pytest.mark.parametrize("effects", [2, 3])
def test_where_edges_fit_as_well_they_are_undecided(effects):
    values = np.random.default_rng(1).normal(size=(1500, effects + 1))
    graph = lcm.fit(pd.DataFrame(values[:, :1] + 0.8 * values[:, 1:]).add_prefix("v"), settings=QUICK).graph
    assert not graph.confounded
    assert [edge.oriented for edge in graph.edges] == [False] * (2 * effects - 3)


def test_a_recorded_common_cause_with_gaps_is_not_taken_for_a_hidden_one():
    generator = np.random.default_rng(2)
    hub, noise = generator.uniform(-2, 2, 1500), generator.laplace(0, 0.3, (3, 1500))
    first, second = hub + noise[0], noise[1] - hub
    frame = pd.DataFrame({"hub": hub, "a": first, "b": second + 0.3 * first, "c": np.tanh(hub) + noise[2]})
    graph = lcm.fit(frame.assign(hub=frame.hub.mask(generator.random(1500) < 0.15)), settings=QUICK).graph
    assert not graph.confounded
    assert {edge.effect for edge in graph.edges if edge.cause == "hub"} == {"a", "b", "c"}
