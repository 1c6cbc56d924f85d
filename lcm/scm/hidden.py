"""Hidden causes, of a scene or of one object. Each is standard normal, and is integrated out on a grid.

A wide grid finds each posterior, and a narrow one around it then resolves it (adaptive quadrature).
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from lcm.scm.constants import DRAWN_NODES, HIDDEN_RANGE, LARGEST_LOG_WEIGHT, NARROW_NODES, TILED_OBJECTS, WIDE_NODES
from lcm.scm.equation import Equation
from lcm.scm.likelihood import Structure, cached_terms, log_likelihood, log_weights
from lcm.scm.table import Table

Likelihood = Callable[[Tensor], Tensor]
"""The log-likelihood, up to a constant, at each scene's or object's values of one hidden cause [nodes, S or N]."""


def impute(structure: Structure, table: Table) -> tuple[Table, Tensor]:
    """The table with values u for its hidden causes, and log q(u) − log p(u) [H, S], where q is the posterior.

    Taken off log p(z | u), its sum leaves log p(z) (Chib, 1995). With a dither, u is drawn from q, so the table is
    distributed as if the causes had been recorded. Otherwise u is the mode. Causes of the same effect take turns.
    """
    hidden = table.expansion.hidden
    surprise = table.coded.new_zeros(len(hidden), len(table.count), dtype=torch.float64)
    effects = {each: its for each in hidden if len(table) and (its := structure.effects_of(each, table.expansion))}
    coupled = [each for each in effects if any(effects[each] & effects[other] for other in effects.keys() - {each})]
    for turn, variable in enumerate([*effects, *coupled]):
        table, surprise[hidden.index(variable)] = impute_one(structure, table, variable, turn)
    return table, surprise


@torch.no_grad()
def impute_one(structure: Structure, table: Table, variable: int, turn: int) -> tuple[Table, Tensor]:
    """The same for one hidden cause, given the others."""
    if own := variable in table.expansion.per_object:
        rough = exact = _of_objects(structure, table, variable)
    else:  # The base equations alone are cheap.
        rough, exact = (partial(_of_scenes, each, table, variable) for each in (Structure(structure.base), structure))
    wide, narrow = (
        torch.linspace(-1, 1, each, device=table.coded.device).double()[:, None]
        for each in (WIDE_NODES["object" if own else "scene"], NARROW_NODES if table.dither is None else DRAWN_NODES)
    )
    nodes = HIDDEN_RANGE * wide.expand(-1, len(table) if own else len(table.count))
    chance = (rough(nodes) - nodes.square() / 2).softmax(0)
    mean = (chance * nodes).sum(0)
    nodes = mean + narrow * HIDDEN_RANGE * ((chance * (nodes - mean).square()).sum(0).sqrt() + nodes[1] - nodes[0])
    log_posterior = (exact(nodes) - nodes.square() / 2).log_softmax(0)
    node = log_posterior.argmax(0, keepdim=True)
    if table.dither is not None:
        node = (log_posterior.exp().cumsum(0)[:-1] < uniform(table, turn, own)).sum(0, keepdim=True)
    values, log_density = nodes.gather(0, node)[0], log_posterior.gather(0, node)[0] - (nodes[1] - nodes[0]).log()
    surprise = log_density + (values**2 + math.log(2 * math.pi)) / 2
    table = table.with_variable(variable, (values if own else values[table.scene]).to(table.coded))
    return table, table.per_scene(surprise) if own else surprise


def uniform(table: Table, turn: int, per_object: bool) -> Tensor:
    """[N or S] in [0, 1), from the dither, so that it depends neither on the worker nor on the order of the objects."""
    assert table.dither is not None
    sums = table.dither.double().sum(0)
    return ((sums if per_object else table.per_scene(sums)) * (2 * turn + 31)).frac()


def _of_scenes(structure: Structure, table: Table, variable: int, nodes: Tensor) -> Tensor:
    """A `Likelihood`. Only the equations that depend on the variable count."""
    structure = _depending_on(structure, table, variable)
    structure = structure.averaged(table.expansion, by_class=False) if table.folds > 1 else structure
    plain, parts = replace(table, folds=1, dither=None), []
    vars(plain).update(features=table.features)
    for some in nodes.to(table.coded).split(max(TILED_OBJECTS // len(table), 1)):
        tiled = plain.tiled(len(some)).with_variable(variable, some[:, table.scene].flatten())
        parts.append(log_likelihood(structure, tiled).view(len(some), -1))
    return torch.cat(parts)


def _of_objects(structure: Structure, table: Table, variable: int) -> Likelihood:
    """Each object may take any parent, as if none could close a cycle.

    No network reads such a cause. So a mechanism is linear in its features, and is worked out once for each.
    """
    structure, fixed = _depending_on(structure, table, variable), cached_terms(table)
    hidden, pairs = table.expansion.variables[variable], table.pairs
    corners = torch.eye(hidden.width + 1).to(table.coded)[:, 1:, None].expand(-1, -1, len(table))
    tables = [table.with_features(variable, each) for each in corners]
    values = {
        each: torch.stack(
            [each.mechanism(one, *(() if each in structure.base else (pairs.subject, pairs.object))) for one in tables]
        )
        for each in structure.equations()
        if variable in each.reads(table.expansion)
    }
    slopes = {each: its[1:] - its[0] for each, its in values.items()}

    def at(features: Tensor) -> Tensor:
        def terms(equation: Equation, paired: bool) -> Tensor:
            if equation not in values:
                return fixed(equation, paired)
            its, targets, fold = (
                each[..., pairs.subject] if paired else each for each in (features, equation.targets(table), table.fold)
            )
            value = values[equation][0] + (slopes[equation] * its[:, None]).sum(0)
            log_prob = equation.log_prob_given(value, targets, fold if table.folds > 1 else None)
            return log_prob.masked_fill(fixed(equation, paired).isnan(), torch.nan)

        base = {each: terms(each, False) for each in structure.base}
        total = torch.stack(list(base.values())).nan_to_num().sum(0).double()
        weights = log_weights(structure, table, lambda each, paired: terms(each, paired) if paired else base[each])
        for members in structure.forests():
            odds = weights[members].double().clamp_max(LARGEST_LOG_WEIGHT).exp().sum(0)
            total = total + torch.zeros_like(total).index_add(0, pairs.subject, odds).log1p()
        return total

    return lambda nodes: torch.stack([at(hidden.features(each)) for each in nodes.to(table.coded)])


def _depending_on(structure: Structure, table: Table, variable: int) -> Structure:
    """The part of the structure whose likelihood changes with the variable."""
    targets = structure.effects_of(variable, table.expansion)
    related = {each.target for relation in structure.relations for each in relation.equations}
    relations, targets = (structure.relations, targets | related) if targets & related else ((), targets)
    return Structure(tuple(each for each in structure.base if each.target in targets), relations)
