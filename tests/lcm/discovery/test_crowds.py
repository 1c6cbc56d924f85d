"""Statistics over pairs, where each object is in many."""

import pytest
import torch

from benchmarks.drawing import draw
from lcm.discovery.constraints import make_constraints
from lcm.discovery.design import Design
from lcm.discovery.em import EMState
from lcm.discovery.parents import ParentSetSelector
from lcm.discovery.proposals import Proposals
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.discovery.thresholds import FOLDS
from lcm.distributed import SingleProcess
from lcm.scm.basis import fit_expansion
from lcm.scm.likelihood import Structure
from lcm.scm.mechanism import Cause
from lcm.scm.table import Column, Table, arranged
from lcm.settings import StructureSettings
from lcm.worlds.mechanical import Law, MechanicalWorld, Node, Predicate, Term


def crowd(seed, **predicates):
    """Scenes of 12 objects, which the light makes alike in three of their attributes."""
    nodes = {name: Node(Law((Term("light"),), spread=0.3)) for name in "abc"} | {name: Node(Law()) for name in "xyz"}
    world = MechanicalWorld(nodes, {"light": Node(Law(noise="uniform"))}, predicates, {"thing": 1.0}, (12, 12))
    scenes, schema, _ = draw(world, 200, seed)
    table = Table.of(fit_expansion(scenes, schema), scenes, torch.float64, dither=True, folds=FOLDS)
    return CrossValidatedScore(table, SingleProcess(), make_constraints(schema, StructureSettings()), 0.0)


def without_relations(score):
    selector = ParentSetSelector(score, Rows(score.table, torch.ones(len(score.table), dtype=torch.float64)))
    return Structure(
        tuple(selector.select(target, frozenset([Cause(False, 6)])).fit.equation for target in score.expansion.effects)
    )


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
    score = crowd(seed)
    assert not [
        each for each in Proposals(score, EMState.of(score, without_relations(score))).ranked() if each.cause < 3
    ]


def test_a_true_relation_is_the_first_suggestion():
    score = crowd(0, follows=Predicate({"y": Law((Term("x"),), spread=0.1, replaces=True)}, 0.6))
    first = Proposals(score, EMState.of(score, without_relations(score))).ranked()[0]
    assert {first.cause, first.effect} == {3, 4}


def test_counting_a_subject_once_for_each_fellow_gives_it_no_new_cause():
    score = crowd(0)
    base = without_relations(score).base
    selector = ParentSetSelector(
        score, Rows.related(score.table, score.table.pairs.distinct.double()), base, normal=True
    )
    assert [selector.select(target, score.constraints.allowed[target]).causes for target in (3, 4, 5)] == [
        frozenset()
    ] * 3


def test_a_worker_without_related_pairs_adds_nothing():
    table = crowd(0).table
    rows = Rows.related(table, torch.zeros(len(table.pairs), dtype=torch.float64))
    design = Design(rows, (Column(False, 0), Column(True, 2)))
    assert torch.equal(design.grams(rows.weight), torch.zeros(FOLDS, 2, 2))
    assert design.per_subject(rows.weight).shape == (2, 0)
