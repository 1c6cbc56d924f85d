"""The forms that the structural model takes from stage to stage."""

from dataclasses import replace

import networkx as nx
import torch
from torch import Tensor

from lcm.scenes import Scenes
from lcm.schema import Schema
from lcm.search.families import Order
from lcm.search.rules import Rules
from lcm.structure import noise
from lcm.structure.coding import Coding, fit_coding
from lcm.structure.equation import Equation
from lcm.structure.forest import break_cycles
from lcm.structure.model import StructuralModel
from lcm.structure.prior import Structure
from lcm.structure.table import Column, arranged
from lcm.team import Team
from lcm.training.sample import first_scenes

CODING_OBJECTS = 12_000
RELAXED_FEATURES = 4


def relaxed_model(sample: Scenes, found: Schema, rules: Rules, team: Team) -> StructuralModel:
    """Every allowed edge, with weight 0, under a coding fitted to the sample."""
    share = first_scenes(sample, team, CODING_OBJECTS)
    pooled = Scenes(**{name: team.gather(column) for name, column in vars(share).items() if column is not None})
    coding = fit_coding(pooled, found)
    roots = []
    for target in coding.effects:
        variable = coding.variables[target]
        causes = [cause for cause in rules.allowed[target] if cause <= coding.label]
        features = [0, *(feature for cause in causes for feature in coding.span(cause)[:RELAXED_FEATURES])]
        weights = torch.zeros(1, len(features), len(variable.knots) if variable.discrete else 1)
        columns = arranged(Column(False, feature) for feature in features)
        roots.append(Equation(target, columns, weights, torch.zeros(3), noise.gaussian_heights().log()[None]))
    sizes = pooled.count.clamp_min(0).bincount().double()
    return StructuralModel(coding, Structure(tuple(roots)), sizes / sizes.sum())


def proposed_order(strength: Tensor, coding: Coding, rules: Rules, earlier: list[tuple[int, int]]) -> Order:
    """The order of the strongest acyclic part of `strength` [D, D]. Required and `earlier` edges count for more."""
    strength = strength.cpu().double() + 1e-9
    strength.fill_diagonal_(0)
    for cause, effect in earlier:
        strength[effect, cause] = 1e3
    for effect, causes in enumerate(rules.required):
        strength[effect, [cause for cause in causes if cause < coding.attributes]] = 1e6
    graph = nx.from_numpy_array(break_cycles(strength[None])[0].T.numpy(), create_using=nx.DiGraph)
    return tuple(target for target in nx.topological_sort(graph) if target in coding.effects)


def unfolded(structure: Structure, coding: Coding) -> Structure:
    """The mean of a search's folds, in which each class also gets a slope of its own, at first 0, on every edge."""

    def merged(equation: Equation, extra: tuple[Column, ...] = ()) -> Equation:
        columns = arranged({*equation.columns, *extra})
        weights = equation.weights.new_zeros(1, len(columns), equation.weights.shape[2])
        weights[0, [columns.index(column) for column in equation.columns]] = equation.weights.mean(0)
        return replace(equation, columns=columns, weights=weights, log_heights=equation.heights.mean(0, True).log())

    def class_slopes(equation: Equation) -> tuple[Column, ...]:
        causes = [cause for cause in equation.causes(coding) if cause != coding.label]
        return tuple(
            Column(False, coding.span(cause)[0], label) for cause in causes for label in coding.span(coding.label)
        )

    relations = (
        replace(each, equations=tuple(map(merged, each.equations)), log_odds=each.log_odds.clone())
        for each in structure.relations
    )
    return Structure(tuple(merged(root, class_slopes(root)) for root in structure.roots), tuple(relations))
