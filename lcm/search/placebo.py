"""Telling a cause from a proxy: an attribute, or a parent, that helps only by making up for an equation's misfit.

A true cause passes its own noise on to its effect. So draw that noise afresh: a proxy serves as well as before.
"""

from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from lcm.search.court import Court
from lcm.search.families import Families, Order
from lcm.search.state import State
from lcm.structure.equation import Equation
from lcm.structure.generation import Links, realise, redraw
from lcm.structure.prior import posterior
from lcm.structure.table import Table

WEAK = 0.05
"""Nats per row. A stronger cause is kept, for it may have no noise of its own to pass on."""


def bar_proxies(families: Families, order: Order) -> None:
    """Keep thorough `families` from using any proxy under `order`, or any other cause in a proxy's place."""
    court, state, table = families.court, families.state, families.court.table
    relation, pair = (state.posterior > 0.5).nonzero(as_tuple=True)
    links = Links(table.pairs.subject[pair], relation, table.pairs.object[pair])
    fresh = redraw(state.structure, table, links, _fresh_quantiles(table))
    width = len(court.coding.variables)

    @cache
    def placebo(attribute: int) -> Table:
        coded = table.coded.clone()
        coded[attribute] = torch.where(table.seen[attribute], fresh[attribute], torch.nan)
        return replace(table, coded=coded)

    for target in order:
        used, real = set(), set(court.rules.required[target])
        for choice, chooser in families.choices(order, target):
            rows, equation = chooser.rows, choice.fit.equation
            for cause, gain in choice.gains.items():
                used.add(cause)
                if cause % width in order and cause % width != target and gain.nats < WEAK * chooser.count:
                    misled = equation.log_prob(placebo(cause % width), rows.subject, rows.parent)
                    loss = court.gain(rows.weight * (choice.fit.log_prob - misled))
                    if loss.nats < min(3 * loss.error, gain.nats / 2):
                        continue
                real.add(cause)
        if used - real:
            families.barred[target] = court.rules.allowed[target] - real


def needs_its_parents(court: Court, state: State, index: int) -> bool:
    """Whether a relation does worse with made-up parents, of the same labels and scenes.

    If not, it is only one more component of some attribute's noise.
    """
    table, relation, size = court.table, state.structure.relations[index], court.coding.attributes
    none = table.count.new_zeros(0)
    values = realise(state.structure, table, Links(none, none, none), _fresh_quantiles(table))
    made_up = replace(table, coded=torch.cat([values, table.coded[size:]]))

    def terms(equation: Equation, paired: bool) -> Tensor:
        if equation in relation.equations:
            return equation.log_prob(table, table.pairs.subject, table.pairs.object, made_up)
        return court.terms(equation, paired)

    misled, _ = posterior(state.structure, table, terms)
    return court.gain(state.log_likelihood - misled).exceeds(2 * court.price(court.objects))


def _fresh_quantiles(table: Table) -> Tensor:
    """[D, N]: from the low digits of the dither, which do not depend on how scenes are spread over workers."""
    assert table.dither is not None
    return (table.dither * 1024).frac().clamp(1e-3, 1 - 1e-3)
