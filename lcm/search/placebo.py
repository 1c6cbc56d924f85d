"""Telling a weak cause from a proxy: an attribute that helps only by mirroring what an equation fails to fit.

A true cause passes its own noise on to its effect. So draw that noise afresh: a proxy serves as well as before.
"""

from dataclasses import replace
from functools import cache

import torch

from lcm.search.families import Families, Order
from lcm.structure.generation import Links, redraw
from lcm.structure.table import Table

WEAK = 0.05
"""Nats per row. A stronger cause is kept, for it may have no noise of its own to pass on."""


def bar_proxies(families: Families, order: Order) -> None:
    """Keep thorough `families` from using any proxy under `order`, or any other cause in a proxy's place."""
    court, state, table = families.court, families.state, families.court.table
    assert table.dither is not None
    relation, pair = (state.posterior > 0.5).nonzero(as_tuple=True)
    links = Links(table.pairs.subject[pair], relation, table.pairs.object[pair])
    fresh = redraw(state.structure, table, links, (table.dither * 1024).frac().clamp(1e-3, 1 - 1e-3))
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
