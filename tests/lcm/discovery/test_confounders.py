"""Causes that a whole scene shares: hidden ones, and scene attributes that act on each other."""

from dataclasses import replace

import pytest
import torch
from scipy import integrate, stats

from benchmarks.drawing import draw
from lcm.composing.editing import Set
from lcm.errors import InputError
from lcm.metrics.graphs import compare_graphs
from lcm.model import Model
from lcm.scm.likelihood import log_likelihood
from lcm.worlds.mechanical import Law, MechanicalWorld, Node, Predicate, Term

NODES = {
    "width": Node(Law((Term("soil"),), spread=0.6)),
    "sugar": Node(Law((Term("soil", "saturating", -0.8),), "laplace", 0.6)),
    "x": Node(Law(noise="uniform")),
    "shade": Node(Law((Term("x", "valley"),), spread=0.4)),
}
ORCHARD = MechanicalWorld(NODES, {"soil": Node(Law(), hidden=True)}, {}, {"fruit": 1.0}, (2, 4))
SCENE = {
    "sun": Node(Law(noise="uniform")),
    "heat": Node(Law((Term("sun", "valley"),), spread=0.2)),
    "wind": Node(Law()),
}
WEATHER = MechanicalWorld({"wilt": Node(Law((Term("heat"),), spread=0.3))}, SCENE, {}, {"leaf": 1.0}, (1, 2))


@pytest.fixture(scope="module")
def orchard():
    return draw(ORCHARD, 600, 0)


@pytest.fixture(scope="module")
def model(train, orchard):
    return Model.from_bytes(train(orchard.scenes, orchard.schema).to_bytes())


def test_a_hidden_cause_is_reported_and_is_no_edge_or_predicate(model):
    assert model.graph.confounded == ORCHARD.graph.confounded
    assert compare_graphs(model.graph, ORCHARD.graph).shd() == 0


def test_a_real_relation_beside_it_is_still_found(train):
    world = replace(ORCHARD, predicates={"beside": Predicate({"x": Law((Term("x"),), spread=0.1)}, 0.6)})
    scenes, schema, _ = draw(world, 600, 0)
    graph = train(scenes, schema).graph
    assert graph.confounded == world.graph.confounded
    assert compare_graphs(graph, world.graph).shd() == 0


def test_the_likelihood_is_the_integral_over_the_hidden_cause(model, orchard):
    g_z, scenes = model.g_z.to("cpu", torch.float64), orchard.scenes[:40]
    grid, objects = torch.linspace(-5, 5, 201, dtype=torch.float64), int(scenes.count.sum())
    given = torch.stack(
        [log_likelihood(g_z.structure, g_z.table(scenes, hidden=each.expand(1, objects))) for each in grid]
    )
    expected = torch.tensor(integrate.simpson(given.T.exp().numpy() * stats.norm.pdf(grid), x=grid)).log()
    units = scenes.count * torch.tensor([each.scale for each in g_z.expansion.variables[:4]]).log().sum()
    assert (units - g_z.explain(scenes).nll - expected).abs().mean() < 0.05


def test_samples_share_it_and_edits_keep_it(model, orchard):
    width, sugar = (model.graph.attributes.index(name) for name in ("width", "sugar"))
    sampled, data = model.sample(1000, labels=["fruit"] * 2).objects.values, orchard.scenes.values
    found, true = (stats.pearsonr(each[:, 0, width], each[:, 1, sugar]).statistic for each in (sampled, data))
    assert found == pytest.approx(true, abs=0.12)
    edited = model.edit(orchard.scenes[:1], Set(0, "width", 3.0)).objects.values
    assert torch.equal(edited[0, :2, sugar], data[0, :2, sugar])


def test_an_edge_between_scene_attributes_is_found_sampled_and_followed(train):
    scenes, schema, _ = draw(WEATHER, 600, 0)
    model = Model.from_bytes(train(scenes, schema).to_bytes())
    assert compare_graphs(model.graph, WEATHER.graph).shd() == 0
    heat, sun, _ = model.sample(500).objects.scene_values.T
    assert stats.spearmanr(sun.abs(), heat).statistic > 0.8
    scene = scenes[scenes.scene_values[:, 1].abs().argmin()[None]]
    edited = model.edit(scene, Set(None, "sun", 1.5)).objects
    assert (edited.scene_values - scene.scene_values)[0, [0, 2]].tolist() == pytest.approx([2.28, 0], abs=0.25)
    assert (edited.values - scene.values)[0, 0, 0].item() == pytest.approx(2.28, abs=0.3)


def test_prior_knowledge_holds_among_scene_attributes(train):
    scenes, schema, _ = draw(WEATHER, 200, 0)
    edges = train(scenes, schema, forbid=["* -> heat"], require=["wind -> sun"]).graph.edges
    assert "heat" not in {edge.effect for edge in edges}
    assert [(edge.cause, edge.effect) for edge in edges if edge.required] == [("wind", "sun")]
    with pytest.raises(InputError, match="names no edge"):
        train(scenes, schema, forbid=["wilt -> sun"])
