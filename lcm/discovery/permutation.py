"""Telling a cause from a proxy: an attribute, or a parent, that helps only by making up for an equation's misfit.

A true cause passes its own noise on to its effect. So draw that noise afresh, as the conditional
randomisation test does (Candès et al., 2018): a proxy serves as well as before.
"""

from dataclasses import replace

import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.em import EMState
from lcm.discovery.families import FamilyScores
from lcm.discovery.learner import Order
from lcm.discovery.score import CrossValidatedScore
from lcm.scm.equation import Equation
from lcm.scm.likelihood import posterior
from lcm.scm.sampling import Links, realise, redraw
from lcm.scm.table import Table


def bar_proxies(families: FamilyScores, order: Order) -> None:
    """Keep final `families` from using any proxy under `order`, or any other cause in a proxy's place."""
    score, state, table = families.score, families.state, families.score.table
    relation, pair = (state.posterior > 0.5).nonzero(as_tuple=True)
    links = Links(table.pairs.subject[pair], relation, table.pairs.object[pair])
    fresh = redraw(state.structure, table, links, _fresh_quantiles(table))

    def resampled(attribute: int) -> Table:
        return table.with_variable(attribute, torch.where(table.seen[attribute], fresh[attribute], torch.nan))

    for target in order:
        used, real = set(), set(score.constraints.required[target])
        for parents, selector in families.parent_sets(order, target):
            rows, equation = selector.rows, parents.fit.equation
            for cause, gain in parents.gains.items():
                used.add(cause)
                weak = gain.nats < thresholds.WEAK_EDGE * selector.count
                if weak and cause.variable in order and cause.variable != target:
                    misled = equation.log_prob(resampled(cause.variable), rows.subject, rows.parent)
                    loss = selector.gain(parents.fit.log_prob - misled, parents.selective)
                    if loss.nats < min(thresholds.DECISIVE_ERRORS * loss.error, gain.nats / 2):
                        continue
                real.add(cause)
        if used - real:
            families.barred[target] = score.constraints.allowed[target] - real


def needs_its_parents(score: CrossValidatedScore, state: EMState, index: int) -> bool:
    """Whether a relation does worse with made-up parents, of the same labels and scenes.

    If not, it is only one more component of some attribute's noise.
    """
    table, relation, size = score.table, state.structure.relations[index], score.expansion.attributes
    values = realise(state.structure, table, Links.none(table), _fresh_quantiles(table))
    made_up = replace(table, coded=torch.cat([values, table.coded[size:]]))

    def terms(equation: Equation, paired: bool) -> Tensor:
        if equation in relation.equations:
            return equation.log_prob(table, table.pairs.subject, table.pairs.object, made_up)
        return score.terms(equation, paired)

    misled, _ = posterior(state.structure, table, terms)
    return score.gain(state.log_likelihood - misled).exceeds(thresholds.RELATION_EDGES * score.penalty(score.objects))


def _fresh_quantiles(table: Table) -> Tensor:
    """[D, N]: from the low digits of the dither, which do not depend on how scenes are spread over workers."""
    assert table.dither is not None
    return (table.dither * 1024).frac().clamp(1e-3, 1 - 1e-3)
