from dataclasses import replace
from unittest.mock import patch

import networkx as nx
import pytest
import torch

from benchmarks.drawing import draw
from lcm.data.schema import Attribute
from lcm.data.sources import MemorySource
from lcm.discovery import moves
from lcm.discovery.constraints import make_constraints
from lcm.discovery.em import EMState, run_em
from lcm.discovery.permutation import needs_its_parents
from lcm.discovery.score import CrossValidatedScore
from lcm.discovery.search import PLAN
from lcm.distributed import SingleProcess
from lcm.errors import InputError
from lcm.metrics import measure, score
from lcm.metrics.graphs import compare_graphs
from lcm.scm.table import Table
from lcm.settings import Recipe, StructureSettings
from lcm.training import Trainer
from lcm.worlds.catalogue import make_world
from lcm.worlds.drawn_at_random import random_world
from lcm.worlds.mechanical import Law, MechanicalWorld, Node, Term


def edges(model, scope=None):
    return {
        (edge.cause, edge.effect, edge.scope, edge.oriented)
        for edge in model.graph.edges
        if scope in (None, edge.scope)
    }


def table(rows, seed=0, **nodes):
    world = MechanicalWorld(nodes, {}, {}, {"row": 1.0}, (1, 1))
    return world, *draw(world, rows, seed)[:2]


def test_every_edge_and_no_other_is_found_with_its_evidence(stacks, stacked, stacked_model):
    held = draw(stacks, 500, 1, stacked.schema)
    scores = score(
        measure(stacked_model.infer(held.scenes), held.schema, held.truths), stacked_model.graph, stacks.graph
    )
    assert scores["shd"] == 0
    assert scores["f1_per_scene"] > 0.95
    for edge in stacked_model.graph.edges:
        assert edge.oriented
        assert edge.strength > 0.1
        assert edge.evidence.gain > edge.evidence.threshold > 5


def test_names_units_and_orders_do_not_matter(train, stacked, stacked_model):
    scenes, schema, _ = stacked
    order, names = [2, 0, 3, 1], ["w", "x", "y", "z"]
    slots = (scenes.count[:, None] - 1 - torch.arange(3)) % 3  # the real objects, backwards
    values = scenes.values.take_along_dim(slots[..., None], 1)[..., order] * torch.tensor([1e-6, -3, 1e5, 1]) + 32
    changed = replace(
        scenes, values=values, labels=scenes.labels.gather(1, slots), scene_values=9 - scenes.scene_values
    )
    model = train(changed, schema.model_copy(update={"attributes": tuple(Attribute(name=name) for name in names)}))
    old = {name: schema.attributes[index].name for name, index in zip(names, order, strict=True)} | {"light": "light"}
    assert {(old[cause], old[effect], *rest) for cause, effect, *rest in edges(model)} == edges(stacked_model)


def test_independent_data_gives_no_edge_and_no_relation(train):
    scenes, schema, _ = draw(make_world("null", 3), 1000, 0)
    model = train(scenes, schema)
    assert model.graph.edges == []
    assert len(model.infer(scenes).triples.scene) == 0


def test_an_object_may_have_two_parents_even_if_they_are_first_found_in_one_forest():
    """One forest can mimic two, with a third relation for both at once, and with equations that read no parent."""
    world = make_world("two-parents")
    scenes, schema, truths = draw(world, 1000, 0)
    trainer = Trainer(Recipe(structure={"relax_steps": 20}), schema, MemorySource(scenes))
    with patch.object(moves, "_factoring", lambda *_: None), patch.object(moves, "_detachment", lambda *_: None):
        for progress in trainer.run("search"):
            if progress.stage == "search" and progress.stage_step == PLAN.index("revise") + 1:
                break
    assert len(trainer.context.state.estimate.structure.forests()) == 1
    trainer.context.state.estimate = replace(trainer.context.state.estimate, settled=frozenset())
    for _ in trainer.run("search"):
        pass
    assert compare_graphs(trainer.model.graph, world.graph).shd() == 0
    inference = trainer.model.infer(scenes)
    scores, triples = score(measure(inference, schema, truths), world.graph), inference.triples
    assert scores["ece"] < 0.08
    assert scores["predicate_ari"] > 0.7
    assert (5 * triples.scene + triples.subject).bincount().max() == 2


@pytest.mark.parametrize("seed", range(3))
def test_exported_graphs_are_acyclic_however_little_data_there_is(train, seed):
    scenes, schema, _ = draw(random_world(seed, attributes=4, objects=(1, 4), predicates=2, messy=True), 250, seed)
    model = train(scenes, schema)
    assert model.graph.edges
    assert nx.is_directed_acyclic_graph(nx.DiGraph(edge[:2] for edge in edges(model, "object")))
    for jacobian in model.jacobian(scenes[:60]):
        assert nx.is_directed_acyclic_graph(nx.DiGraph((jacobian != torch.eye(len(jacobian))).numpy()))


def test_a_few_hundred_single_objects_are_enough(train):
    world, scenes, schema = table(
        400,
        a=Node(Law(noise="uniform")),
        b=Node(Law((Term("a", "valley"),), spread=0.4)),
        c=Node(Law((Term("b"),), "exponential", 0.7)),
        d=Node(Law()),
    )
    assert compare_graphs(train(scenes, schema).graph, world.graph).shd() == 0


def test_a_linear_normal_chain_is_undecided_and_a_collider_is_not(train):
    _, scenes, schema = table(
        3000,
        a=Node(Law()),
        b=Node(Law((Term("a"),))),
        c=Node(Law((Term("b"),))),
        u=Node(Law()),
        v=Node(Law()),
        w=Node(Law((Term("u"), Term("v")))),
    )
    found = edges(train(scenes, schema))
    assert {edge[:2] for edge in found if edge[3]} == {("u", "w"), ("v", "w")}
    assert {frozenset(edge[:2]) for edge in found if not edge[3]} == {frozenset("ab"), frozenset("bc")}


def test_categories_whole_numbers_gaps_tails_and_constants_are_all_nodes(train):
    world, scenes, schema = table(
        3000,
        base=Node(Law(noise="uniform")),
        colour=Node(Law((Term("base", "wave"),), spread=0.5), categories=("red", "blue", "teal", "grey")),
        gappy=Node(Law((Term("base", "hinge"),), "gumbel", 0.5), missing=0.3),
        count=Node(Law((Term("gappy", "saturating"),), "laplace", 0.5), step=0.4),
        wild=Node(Law((Term("colour", "valley"),), "heavy", 0.6)),
        fixed=Node(Law(spread=0.0), origin=7.0),
    )
    model = train(scenes, schema)
    assert compare_graphs(model.graph, world.graph).shd() == 0
    assert model.infer(scenes).nll.isfinite().all()


def test_a_product_with_no_effect_on_average_is_found(train):
    world, scenes, schema = table(
        2000,
        a=Node(Law(noise="uniform")),
        b=Node(Law(noise="uniform")),
        c=Node(Law((Term("a", times="b"),), spread=0.3)),
    )
    assert compare_graphs(train(scenes, schema).graph, world.graph).shd() == 0


def test_forbidden_and_required_edges_are_obeyed(train, stacked):
    forbid = ["light -> *", {"cause": "size", "effect": "height", "scope": "relation"}]
    model = train(stacked.scenes[:400], stacked.schema, forbid=forbid, require=["shadow -> height", "x -> size"])
    found = {edge[:3] for edge in edges(model)}
    assert {(edge.cause, edge.effect) for edge in model.graph.edges if edge.required} == {
        ("shadow", "height"),
        ("x", "size"),
    }
    assert not edges(model, "scene")
    assert not found & {("size", "height", "relation"), ("height", "shadow", "object")}


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ({"require": ["size -> x", "x -> size"]}, "cycle"),
        ({"forbid": ["weight -> x"]}, "names no edge"),
        ({"forbid": ["size -> x"], "require": ["size -> x"]}, "is forbidden"),
    ],
)
def test_impossible_knowledge_is_refused(train, stacked, knowledge, message):
    with pytest.raises(InputError, match=message):
        train(stacked.scenes, stacked.schema, **knowledge)


def test_each_paradigm_adds_its_own_dependences(train, stacks):
    world = replace(stacks, nodes=stacks.nodes | {"x": replace(stacks.nodes["x"], offsets={"box": 2.0})})
    scenes, schema, _ = draw(world, 500, 0)
    models = [train(scenes, schema, paradigm=paradigm) for paradigm in ("IF", "NICA", "CRL", "OCL")]
    scopes = [{edge.scope for edge in model.graph.edges} for model in models]
    assert scopes == [set(), set(), {"object", "scene"}, {"object", "scene", "relation"}]
    assert (torch.stack([model.infer(scenes).nll.mean() for model in models]).diff() < -0.1).all()


def test_a_relation_that_only_shapes_the_noise_does_not_need_its_parents(stacked, stacked_model):
    expansion, structure = stacked_model.g_z.expansion, stacked_model.g_z.structure
    table = Table.of(expansion, stacked.scenes, torch.float32, dither=True)
    score = CrossValidatedScore(table, SingleProcess(), make_constraints(stacked.schema, StructureSettings()), 0.002)
    assert needs_its_parents(score, EMState.of(score, structure), 0)
    scene = torch.randperm(len(table), generator=torch.Generator().manual_seed(0))
    strangers = replace(table, coded=table.coded[:, scene])
    score = CrossValidatedScore(strangers, SingleProcess(), score.constraints, 0.002)
    state = EMState.of(score, structure)
    assert not needs_its_parents(score, run_em(score, structure, state.posterior, 3), 0)
