"""The forms that the structural model takes from stage to stage."""

from dataclasses import replace

import networkx as nx
import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.data.subsample import first_scenes
from lcm.discovery.constraints import Constraints
from lcm.discovery.families import Order
from lcm.distributed import Communicator
from lcm.scm import noise
from lcm.scm.basis import BasisExpansion, fit_expansion
from lcm.scm.equation import Equation
from lcm.scm.forest import break_cycles
from lcm.scm.likelihood import Structure
from lcm.scm.model import StructuralModel
from lcm.scm.table import Column, arranged

EXPANSION_OBJECTS = 12_000
RELAXED_FEATURES = 4


def relaxed_model(sample: Scenes, found: Schema, constraints: Constraints, comm: Communicator) -> StructuralModel:
    """Every allowed edge, with weight 0, under a expansion fitted to the sample."""
    share = first_scenes(sample, comm, EXPANSION_OBJECTS)
    pooled = Scenes(**{name: comm.gather(column) for name, column in vars(share).items() if column is not None})
    expansion = fit_expansion(pooled, found)
    roots = []
    for target in expansion.effects:
        variable = expansion.variables[target]
        causes = [cause for cause in constraints.allowed[target] if cause <= expansion.label]
        features = [0, *(feature for cause in causes for feature in expansion.span(cause)[:RELAXED_FEATURES])]
        weights = torch.zeros(1, len(features), len(variable.knots) if variable.discrete else 1)
        columns = arranged(Column(False, feature) for feature in features)
        roots.append(Equation(target, columns, weights, torch.zeros(3), noise.gaussian_heights().log()[None]))
    sizes = pooled.count.clamp_min(0).bincount().double()
    return StructuralModel(expansion, Structure(tuple(roots)), sizes / sizes.sum())


def proposed_order(
    strength: Tensor, expansion: BasisExpansion, constraints: Constraints, earlier: list[tuple[int, int]]
) -> Order:
    """The order of the strongest acyclic part of `strength` [D, D]. Required and `earlier` edges count for more."""
    strength = strength.cpu().double() + 1e-9
    strength.fill_diagonal_(0)
    for cause, effect in earlier:
        strength[effect, cause] = 1e3
    for effect, causes in enumerate(constraints.required):
        strength[effect, [cause for cause in causes if cause < expansion.attributes]] = 1e6
    graph = nx.from_numpy_array(break_cycles(strength[None])[0].T.numpy(), create_using=nx.DiGraph)
    return tuple(target for target in nx.topological_sort(graph) if target in expansion.effects)


def unfolded(structure: Structure, expansion: BasisExpansion) -> Structure:
    """The mean of a search's folds, in which each class also gets a slope of its own, at first 0, on every edge."""

    def merged(equation: Equation, extra: tuple[Column, ...] = ()) -> Equation:
        columns = arranged({*equation.columns, *extra})
        weights = equation.weights.new_zeros(1, len(columns), equation.weights.shape[2])
        weights[0, [columns.index(column) for column in equation.columns]] = equation.weights.mean(0)
        return replace(equation, columns=columns, weights=weights, log_heights=equation.heights.mean(0, True).log())

    def class_slopes(equation: Equation) -> tuple[Column, ...]:
        causes = [cause for cause in equation.causes(expansion) if cause != expansion.label]
        return tuple(
            Column(False, expansion.span(cause)[0], label)
            for cause in causes
            for label in expansion.span(expansion.label)
        )

    relations = (
        replace(each, equations=tuple(map(merged, each.equations)), log_odds=each.log_odds.clone())
        for each in structure.relations
    )
    return Structure(tuple(merged(root, class_slopes(root)) for root in structure.roots), tuple(relations))
