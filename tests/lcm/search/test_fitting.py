import pytest
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.drawing import draw
from lcm.search.choosing import Chooser
from lcm.search.court import FOLDS, Court, Rows
from lcm.search.fitting import fit_equation
from lcm.search.rules import make_rules
from lcm.settings import StructureSettings
from lcm.structure.coding import fit_coding
from lcm.structure.table import Column, Table
from lcm.team import Solo
from lcm.worlds.mechanical import Law, MechanicalWorld, Node, Term


@pytest.mark.parametrize("level", range(2))
def test_a_word_is_fitted_well_although_its_cause_has_a_wild_value(level):
    word = Node(Law((Term("cause", "bump"),), "laplace", 0.4), words=("red", "teal", "grey"))
    world = MechanicalWorld({"cause": Node(Law(noise="heavy")), "word": word}, {}, {}, {"row": 1.0}, (4, 4))
    scenes, schema, _ = draw(world, 2000, 0)
    coding = fit_coding(scenes, schema)
    scenes.values[-1, 0] = torch.tensor([-1000, level])
    table = Table.of(coding, scenes, torch.float32, folds=FOLDS)
    court = Court(table, Solo(), make_rules(schema, StructureSettings()), 0.002)
    columns = tuple(Column(False, feature) for feature in (0, *coding.span(0)[:12]))
    tame = table.filled[0].abs() < 100
    design, levels = table.design(columns).T[tame].numpy(), table.targets[1][tame].long()
    best = LogisticRegression(max_iter=1000).fit(design, levels).predict_log_proba(design)
    fit = None
    for _ in range(4):
        fit = fit_equation(court, Rows(table, torch.ones(len(table))), 1, columns, start=fit and fit.equation)
        assert fit.log_prob[tame].mean() > best[range(len(levels)), levels].mean() - 0.04


def test_a_relation_tries_the_products_of_the_usual_equation_even_if_the_screen_misses_them():
    """Five stronger causes crowd the two factors out of the screen."""
    strong = tuple(Term(name, "valley") for name in "abcde")
    nodes = {name: Node(Law(noise="uniform")) for name in "abcdeuv"}
    nodes["z"] = Node(Law((*strong, Term("u", weight=0.3, times="v")), spread=0.1))
    scenes, schema, _ = draw(MechanicalWorld(nodes, {}, {}, {"row": 1.0}, (2, 2)), 500, 0)
    coding = fit_coding(scenes, schema)
    table = Table.of(coding, scenes, torch.float32, folds=FOLDS)
    court = Court(table, Solo(), make_rules(schema, StructureSettings()), 0.002)
    rows, factors = Rows.related(table, table.pairs.distinct.float()), {5, 6}
    usual = fit_equation(court, rows, 7, (Column(False, 0), Column(False, coding.span(5)[0], coding.span(6)[0])))
    found = [Chooser(court, rows, known).choose(7, frozenset(range(7))).causes for known in ([], [usual.equation])]
    assert [factors <= causes for causes in found] == [False, True]
