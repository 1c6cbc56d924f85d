"""Mechanisms that are no sum of smooth terms, and what is said where no form fits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import lcm
from benchmarks.drawing import draw
from lcm.model import Model
from lcm.scm.location_scale import LocationScaleMechanism
from lcm.scm.network import NetworkMechanism
from lcm.scm.sampling import Links, abduct, exogenous, realise
from lcm.scm.spline import SplineMechanism
from lcm.worlds.mechanical import Law, MechanicalWorld, Node, Term

NODES = {name: Node(Law(noise="uniform")) for name in "xyz"} | {
    "product": Node(Law((Term("x", times="y", third="z"),), spread=0.4)),
    "ratio": Node(Law((Term("x", over="y"),), spread=0.4)),
    "spread": Node(Law(log_scale=(Term("z", "saturating", 0.8),))),
    "count": Node(Law((Term("y", "valley"), Term("z")), spread=0.3), link="count"),
    "floor": Node(Law((Term("x"), Term("z", "valley", 0.5)), spread=0.5), link="floor"),
}
WORLD = MechanicalWorld(NODES, {}, {}, {"thing": 1.0}, (1, 1))


def fit(**columns):
    return lcm.fit(pd.DataFrame(columns), settings={"structure": {"relax_steps": 5, "joint_steps": 0}}).graph


@pytest.fixture(scope="module")
def drawn():
    return draw(WORLD, 2500, 0)


@pytest.fixture(scope="module")
def model(train, drawn):
    return Model.from_bytes(train(drawn.scenes, drawn.schema).to_bytes())


def equation_of(model, name):
    return model.g_z.structure.base_of(model.graph.attributes.index(name))


def test_every_kind_of_cause_is_found_and_each_mechanism_has_the_form_that_it_needs(model):
    assert {(e.cause, e.effect) for e in model.graph.edges} == {(e.cause, e.effect) for e in WORLD.graph.edges}
    assert all(edge.confidence >= 0.9 for edge in model.graph.edges if edge.effect in ("product", "ratio"))
    product = equation_of(model, "product").mechanism
    assert isinstance(getattr(product, "location", product), NetworkMechanism)
    assert isinstance(equation_of(model, "spread").mechanism, LocationScaleMechanism)
    assert isinstance(equation_of(model, "x").mechanism, SplineMechanism)
    assert [name for name in NODES if equation_of(model, name).warp] == ["count"]


def test_the_jacobian_is_autograds(model, drawn):
    g_z, scene = model.g_z.to("cpu", torch.float64), drawn.scenes[3:4]
    table = g_z.table(scene)

    def inverse(values):
        moved = replace(table, coded=torch.cat([values[:, None], table.coded[-1:]]))
        return exogenous(g_z.structure, moved, Links.none(table))[:, 0]

    expected = torch.autograd.functional.jacobian(inverse, table.coded[:-1, 0])
    torch.testing.assert_close(g_z.jacobian(scene, g_z.explain(scene).triples)[0], expected)


def test_a_floor_has_the_probability_that_the_density_leaves(model):
    equation = replace(equation_of(model, "floor"), spread=torch.tensor([-0.5, 0.0, 0.0]))
    low = equation.limits[0]
    grid = low + torch.cat([torch.zeros(1), torch.logspace(-4, 3, 4000)])
    chance = equation.log_prob_given(torch.full((1, len(grid)), low + 0.2), grid, None).exp()
    assert 0.2 < chance[0] < 0.5
    assert (chance[0] + torch.trapezoid(chance[1:], grid[1:])).item() == pytest.approx(1, abs=2e-3)


def test_abduction_is_undone_and_samples_are_like_the_data(model, drawn):
    g_z = model.g_z.to("cpu", torch.float64)
    table = g_z.table(drawn.scenes[:300])
    again = realise(g_z.structure, table, Links.none(table), abduct(g_z.structure, table, Links.none(table)))
    torch.testing.assert_close(again, table.coded[:-1], atol=1e-3, rtol=0)
    sampled = model.sample(2500).objects.values[:, 0]
    for name in ("product", "spread", "floor"):
        place = model.graph.attributes.index(name)
        assert stats.ks_2samp(sampled[:, place].round(decimals=4), drawn.scenes.values[:, 0, place]).statistic < 0.06


def test_growth_is_additive_under_a_warp_and_its_direction_is_decided():
    dose, noise = np.random.default_rng(2).uniform(-1, 1, (2, 1500))
    (edge,) = fit(cells=np.exp(1.5 * dose + noise), dose=dose).edges
    assert (edge.cause, edge.oriented) == ("dose", True)


def test_a_direction_is_undecided_where_the_form_fits_neither_way():
    generator = np.random.default_rng(0)
    angle = generator.uniform(0, 2 * np.pi, 3000)
    u, v = (each + 0.05 * generator.normal(size=3000) for each in (np.cos(angle), np.sin(angle) + 0.5 * np.cos(angle)))
    (edge,) = fit(u=u, v=v).edges
    assert not edge.oriented
    assert edge.confidence < 0.9


def test_a_plain_dependence_in_few_rows_is_an_undecided_edge():
    a, noise = np.random.default_rng(1).standard_t(3, (2, 200))
    (edge,) = fit(a=a, b=np.round(0.6 * a + noise, 1)).edges
    assert edge.confidence < 0.99
