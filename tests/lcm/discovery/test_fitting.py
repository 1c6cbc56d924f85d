import pytest
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.drawing import draw
from lcm.discovery.constraints import make_constraints
from lcm.discovery.fitting import fit_equation
from lcm.discovery.forms import Form
from lcm.discovery.parents import ParentSetSelector
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.discovery.thresholds import FOLDS
from lcm.distributed import SingleProcess
from lcm.scm.basis import fit_expansion
from lcm.scm.mechanism import Cause
from lcm.scm.table import Column, Table
from lcm.settings import StructureSettings
from lcm.worlds.mechanical import Law, MechanicalWorld, Node, Term


@pytest.mark.parametrize("level", range(2))
def test_a_category_is_fitted_well_although_its_cause_has_a_wild_value(level):
    colour = Node(Law((Term("cause", "bump"),), "laplace", 0.4), categories=("red", "teal", "grey"))
    world = MechanicalWorld({"cause": Node(Law(noise="heavy")), "colour": colour}, {}, {}, {"row": 1.0}, (4, 4))
    scenes, schema, _ = draw(world, 2000, 0)
    expansion = fit_expansion(scenes, schema)
    scenes.values[-1, 0] = torch.tensor([-1000, level])
    table = Table.of(expansion, scenes, torch.float32, folds=FOLDS)
    score = CrossValidatedScore(table, SingleProcess(), make_constraints(schema, StructureSettings()), 0.002)
    columns = tuple(Column(False, feature) for feature in (0, *expansion.span(0)[:12]))
    tame = table.filled[0].abs() < 100
    design, levels = table.design(columns).T[tame].numpy(), table.targets[1][tame].long()
    best = LogisticRegression(max_iter=1000).fit(design, levels).predict_log_proba(design)
    fit = None
    for _ in range(4):
        fit = fit_equation(score, Rows(table, torch.ones(len(table))), 1, Form(columns), start=fit and fit.equation)
        assert fit.log_prob[tame].mean() > best[range(len(levels)), levels].mean() - 0.04


def test_a_relation_tries_the_products_of_the_base_equation_even_if_the_screen_misses_them():
    """Five stronger causes crowd the two factors out of the screen."""
    strong = tuple(Term(name, "valley") for name in "abcde")
    nodes = {name: Node(Law(noise="uniform")) for name in "abcdeuv"}
    nodes["z"] = Node(Law((*strong, Term("u", weight=0.3, times="v")), spread=0.1))
    scenes, schema, _ = draw(MechanicalWorld(nodes, {}, {}, {"row": 1.0}, (2, 2)), 500, 0)
    expansion = fit_expansion(scenes, schema)
    table = Table.of(expansion, scenes, torch.float32, folds=FOLDS)
    score = CrossValidatedScore(table, SingleProcess(), make_constraints(schema, StructureSettings()), 0.002)
    own = [Cause(False, index) for index in range(7)]
    rows, factors = Rows.related(table, table.pairs.distinct.float()), set(own[5:])
    base = fit_equation(
        score, rows, 7, Form((Column(False, 0), Column(False, expansion.span(5)[0], expansion.span(6)[0])))
    )
    found = [ParentSetSelector(score, rows, known).select(7, frozenset(own)).causes for known in ([], [base.equation])]
    assert [factors <= causes for causes in found] == [False, True]
