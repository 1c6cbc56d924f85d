"""Telling a cause from a proxy: an attribute, or a parent, that helps only by making up for an equation's misfit.

A true cause passes its own noise on to its effect. So draw that noise afresh: a proxy serves as well as before.
"""

from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from lcm.discovery.em import State
from lcm.discovery.families import Families, Order
from lcm.discovery.score import CrossValidatedScore
from lcm.scm.equation import Equation
from lcm.scm.likelihood import posterior
from lcm.scm.sampling import Links, realise, redraw
from lcm.scm.table import Table

WEAK = 0.05
"""Nats per row. A stronger cause is kept, for it may have no noise of its own to pass on."""


def bar_proxies(families: Families, order: Order) -> None:
    """Keep thorough `families` from using any proxy under `order`, or any other cause in a proxy's place."""
    score, state, table = families.score, families.state, families.score.table
    relation, pair = (state.posterior > 0.5).nonzero(as_tuple=True)
    links = Links(table.pairs.subject[pair], relation, table.pairs.object[pair])
    fresh = redraw(state.structure, table, links, _fresh_quantiles(table))
    width = len(score.expansion.variables)

    @cache
    def placebo(attribute: int) -> Table:
        coded = table.coded.clone()
        coded[attribute] = torch.where(table.seen[attribute], fresh[attribute], torch.nan)
        return replace(table, coded=coded)

    for target in order:
        used, real = set(), set(score.constraints.required[target])
        for choice, chooser in families.choices(order, target):
            rows, equation = chooser.rows, choice.fit.equation
            for cause, gain in choice.gains.items():
                used.add(cause)
                if cause % width in order and cause % width != target and gain.nats < WEAK * chooser.count:
                    misled = equation.log_prob(placebo(cause % width), rows.subject, rows.parent)
                    loss = score.gain(rows.weight * (choice.fit.log_prob - misled))
                    if loss.nats < min(3 * loss.error, gain.nats / 2):
                        continue
                real.add(cause)
        if used - real:
            families.barred[target] = score.constraints.allowed[target] - real


def needs_its_parents(score: CrossValidatedScore, state: State, index: int) -> bool:
    """Whether a relation does worse with made-up parents, of the same labels and scenes.

    If not, it is only one more component of some attribute's noise.
    """
    table, relation, size = score.table, state.structure.relations[index], score.expansion.attributes
    none = table.count.new_zeros(0)
    values = realise(state.structure, table, Links(none, none, none), _fresh_quantiles(table))
    made_up = replace(table, coded=torch.cat([values, table.coded[size:]]))

    def terms(equation: Equation, paired: bool) -> Tensor:
        if equation in relation.equations:
            return equation.log_prob(table, table.pairs.subject, table.pairs.object, made_up)
        return score.terms(equation, paired)

    misled, _ = posterior(state.structure, table, terms)
    return score.gain(state.log_likelihood - misled).exceeds(2 * score.price(score.objects))


def _fresh_quantiles(table: Table) -> Tensor:
    """[D, N]: from the low digits of the dither, which do not depend on how scenes are spread over workers."""
    assert table.dither is not None
    return (table.dither * 1024).frac().clamp(1e-3, 1 - 1e-3)
