"""Hidden causes that a scene's objects share. Each is standard normal, and is integrated out on a grid.

A wide grid finds each scene's posterior under the base equations, which are cheap. A narrow one around it then resolves
the posterior under all of them (adaptive quadrature).
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lcm.scm.constants import HIDDEN_NODES, HIDDEN_RANGE, TILED_OBJECTS
from lcm.scm.likelihood import Structure, log_likelihood
from lcm.scm.table import Table


@torch.no_grad()
def impute(structure: Structure, table: Table) -> tuple[Table, Tensor]:
    """The table with values u for its hidden causes, and log q(u) − log p(u) [H, S], where q is the posterior.

    Taken off log p(z | u), its sum leaves log p(z) (Chib, 1995). With a dither, u is drawn from q, so the table is
    distributed as if the causes had been recorded. Otherwise u is the mode. Several causes take turns.
    """
    hidden = table.expansion.hidden
    surprise = table.coded.new_zeros(len(hidden), len(table.count), dtype=torch.float64)
    wide, narrow = (torch.linspace(-1, 1, each, device=surprise.device).double()[:, None] for each in HIDDEN_NODES)
    acting = [place for place, each in enumerate(hidden) if len(table) and structure.effects_of(each, table.expansion)]
    for turn, place in enumerate(acting * min(len(acting), 2)):
        nodes = HIDDEN_RANGE * wide.expand(-1, len(table.count))
        chance = _log_posterior(Structure(structure.base), table, hidden[place], nodes).exp()
        mean = (chance * nodes).sum(0)
        reach = HIDDEN_RANGE * ((chance * (nodes - mean).square()).sum(0).sqrt() + nodes[1] - nodes[0])
        nodes = mean + reach * narrow
        log_posterior, step = _log_posterior(structure, table, hidden[place], nodes), nodes[1] - nodes[0]
        node, within = log_posterior.argmax(0, keepdim=True), torch.full_like(step, 0.5)
        if table.dither is not None:
            draw = scene_uniform(table, turn)
            node, within = (log_posterior.exp().cumsum(0)[:-1] < draw).sum(0, keepdim=True), (draw * 1024).frac()
        values = nodes.gather(0, node)[0]
        surprise[place] = log_posterior.gather(0, node)[0] - step.log() + (values**2 + math.log(2 * math.pi)) / 2
        table = table.with_variable(hidden[place], (values + (within - 0.5) * step)[table.scene].to(table.coded))
    return table, surprise


def scene_uniform(table: Table, turn: int) -> Tensor:
    """[S] in [0, 1), from the dither, so that it depends neither on the worker nor on the order of the objects."""
    assert table.dither is not None
    return (table.per_scene(table.dither.double().sum(0)) * (2 * turn + 31)).frac()


def _log_posterior(structure: Structure, table: Table, variable: int, nodes: Tensor) -> Tensor:
    """Over each scene's `nodes` [nodes, S]. Only the equations that depend on the variable count."""
    expansion = table.expansion
    targets = structure.effects_of(variable, expansion)
    related = {each.target for relation in structure.relations for each in relation.equations}
    relations, targets = (structure.relations, targets | related) if targets & related else ((), targets)
    structure = Structure(tuple(each for each in structure.base if each.target in targets), relations)
    structure = structure.averaged(expansion, by_class=False) if table.folds > 1 else structure
    plain, parts = replace(table, folds=1, dither=None), []
    vars(plain).update(features=table.features)
    for some in nodes.to(table.coded).split(max(TILED_OBJECTS // len(table), 1)):
        tiled = plain.tiled(len(some)).with_variable(variable, some[:, table.scene].flatten())
        parts.append(log_likelihood(structure, tiled).view(len(some), -1))
    return (torch.cat(parts) - nodes.square() / 2).log_softmax(0)
