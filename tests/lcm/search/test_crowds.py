"""Statistics over pairs, where each object is in many."""

import pytest
import torch

from benchmarks.drawing import draw
from lcm.search.choosing import Chooser
from lcm.search.court import FOLDS, Court, Rows
from lcm.search.design import Design
from lcm.search.rules import make_rules
from lcm.search.seeds import Seeds
from lcm.search.state import State
from lcm.settings import StructureSettings
from lcm.structure.coding import fit_coding
from lcm.structure.prior import Structure
from lcm.structure.table import Column, Table, arranged
from lcm.team import Solo
from lcm.worlds.mechanical import Law, MechanicalWorld, Node, Predicate, Term


def crowd(seed, **predicates):
    """Scenes of 12 objects, which the light makes alike in three of their attributes."""
    nodes = {name: Node(Law((Term("light"),), spread=0.3)) for name in "abc"} | {name: Node(Law()) for name in "xyz"}
    world = MechanicalWorld(nodes, {"light": Node(Law(noise="uniform"))}, predicates, {"thing": 1.0}, (12, 12))
    scenes, schema, _ = draw(world, 200, seed)
    table = Table.of(fit_coding(scenes, schema), scenes, torch.float64, dither=True, folds=FOLDS)
    return Court(table, Solo(), make_rules(schema, StructureSettings()), 0.0)


def without_relations(court):
    chooser = Chooser(court, Rows(court.table, torch.ones(len(court.table), dtype=torch.float64)))
    return Structure(tuple(chooser.choose(target, frozenset([6])).fit.equation for target in court.coding.effects))


def test_a_design_gives_what_the_written_out_matrix_does():
    table, generator = crowd(0).table, torch.Generator().manual_seed(0)
    chance = torch.rand(len(table.pairs), generator=generator, dtype=torch.float64)
    rows = Rows.related(table, chance * (chance > 0.9))
    columns = arranged([Column(False, 0), Column(False, 3), Column(False, 1, 20), Column(True, 2), Column(True, 4, 40)])
    objects = [rows.parent if column.of_parent else rows.subject for column in columns]
    matrix = torch.stack(
        [table.features[[c.first, c.second]].prod(0)[at] for c, at in zip(columns, objects, strict=True)]
    )
    design, folds = Design(rows, columns), torch.eye(FOLDS, dtype=torch.float64)[rows.fold]
    values = torch.randn(2, len(folds), generator=generator, dtype=torch.float64)
    weights = torch.randn(FOLDS, len(columns), 3, generator=generator, dtype=torch.float64)
    torch.testing.assert_close(
        design.grams(rows.weight), torch.einsum("ir,jr,r,rf->fij", matrix, matrix, rows.weight, folds)
    )
    torch.testing.assert_close(design.moments(values), torch.einsum("ir,or,rf->fio", matrix, values, folds))
    torch.testing.assert_close(design.times(weights), torch.einsum("ir,rio->or", matrix, weights[rows.fold]))
    sums = torch.stack([(matrix * rows.weight)[:, rows.subject == each].sum(1) for each in rows.subject.unique()], 1)
    torch.testing.assert_close(design.per_subject(rows.weight), sums)


@pytest.mark.parametrize("seed", range(3))
def test_attributes_that_the_light_makes_alike_suggest_no_relation(seed):
    court = crowd(seed)
    assert not [each for each in Seeds(court, State.of(court, without_relations(court))).ranked() if each.cause < 3]


def test_a_true_relation_is_the_first_suggestion():
    court = crowd(0, follows=Predicate({"y": Law((Term("x"),), spread=0.1, replaces=True)}, 0.6))
    first = Seeds(court, State.of(court, without_relations(court))).ranked()[0]
    assert {first.cause, first.effect} == {3, 4}


def test_counting_a_subject_once_for_each_fellow_gives_it_no_new_cause():
    court = crowd(0)
    roots = without_relations(court).roots
    chooser = Chooser(court, Rows.related(court.table, court.table.pairs.distinct.double()), roots, normal=True)
    assert [chooser.choose(target, court.rules.allowed[target]).causes for target in (3, 4, 5)] == [frozenset()] * 3


def test_a_worker_without_related_pairs_adds_nothing():
    table = crowd(0).table
    rows = Rows.related(table, torch.zeros(len(table.pairs), dtype=torch.float64))
    design = Design(rows, (Column(False, 0), Column(True, 2)))
    assert torch.equal(design.grams(rows.weight), torch.zeros(FOLDS, 2, 2))
    assert design.per_subject(rows.weight).shape == (2, 0)
