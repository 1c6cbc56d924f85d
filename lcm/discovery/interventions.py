"""What regimes and interventions add to the comparison of two causal orders.

Dropping the terms of intervened values (Cooper and Yoo, 1999) is right for perfect interventions only. A soft one
keeps the value's dependence on its causes, which an order that turned those edges round would get for nothing. So in
a comparison the intervened values have an equation of their own, among the same causes: a mechanism change (Tian and
Pearl, 2001). The order that needs the fewest changes wins, which is the sparse mechanism shift hypothesis (Perry,
von Kügelgen and Schölkopf, 2022).
"""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.families import Family, FamilyScores
from lcm.discovery.fitting import fit_histogram
from lcm.discovery.forms import Form
from lcm.discovery.parents import ParentSet, ParentSetSelector
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm import noise
from lcm.scm.equation import Equation
from lcm.scm.mechanism import Cause


class Shifts(NamedTuple):
    log_prob: Tensor  # [N]: of an intervened value; of another, what a scale of its regime's own adds
    causes: int  # the indicators beyond the first that act on the attribute. The family counts the regime as one edge


_known: WeakKeyDictionary[Family, Shifts] = WeakKeyDictionary()


def with_shifts(families: FamilyScores, family: Family, log_prob: Tensor) -> tuple[Tensor, int]:
    """The family's `log_prob` [N] with its mechanism free to change, and the further edges that this takes."""
    table = families.score.table
    if table.intervened is None and families.score.contexts.cause is None:
        return log_prob, 0
    if family not in _known:
        _known[family] = _shifts(families, family)
    if table.intervened is not None:
        log_prob = log_prob.masked_fill(table.intervened[family.base.fit.equation.target], 0)
    return log_prob + _known[family].log_prob, _known[family].causes


def _shifts(families: FamilyScores, family: Family) -> Shifts:
    score, contexts, equation = families.score, families.score.contexts, family.base.fit.equation
    table, target, rows = score.table, equation.target, families.base[equation.target].rows
    gain, regimes = _own_scales(score, rows, family.base)
    log_prob = rows.weight * gain
    regimes |= {each for column in Form.of(equation).columns for each in column[1:] if each in contexts.features}
    counted = contexts.cause is not None and contexts.cause.variable in family.causes
    if score.intervened[target]:
        rows = Rows(table, torch.ones_like(log_prob), intervened=True).only(table.seen[target] & ~table.natural[target])
        causes = {*(Cause(False, each) for each in family.causes), contexts.cause} & score.constraints.allowed[target]
        own = ParentSetSelector(score, rows).select(target, frozenset(filter(None, causes)))
        log_prob = log_prob + rows.per_object(own.fit.log_prob + _own_scales(score, rows, own)[0])
    return Shifts(log_prob, max(min(len(regimes), len(contexts.features) - 1) - counted, 0))


def _own_scales(score: CrossValidatedScore, rows: Rows, parents: ParentSet) -> tuple[Tensor, set[int]]:
    """What the rows gain if noise has its own scale in the regimes that need one, and those regimes' features.

    A scale slope may only stand in for those scales, so the equation is tried without it too.
    """
    equation, found = parents.fit.equation, [(torch.zeros_like(rows.weight), set[int]())]
    if score.contexts.features and not equation.discrete and not equation.step:
        flat = replace(equation, spread=equation.spread * equation.spread.new_tensor([1, 0, 1]))
        for each in (equation, flat) if equation.spread[1] else (equation,):
            found += _rescaled(score, rows, each, parents.fit.log_prob)
    return max(found, key=lambda each: score.total(rows.weight * each[0]) - score.threshold * len(each[1]))


def _rescaled(
    score: CrossValidatedScore, rows: Rows, equation: Equation, before: Tensor
) -> list[tuple[Tensor, set[int]]]:
    """The same for one equation, over the log-probabilities `before` [rows]; nothing if all regimes are alike."""
    table, span = score.table, score.contexts.features
    location = equation.mechanism(table, rows.subject)
    standard = equation.standardised(location, values := rows.pick(table.targets[equation.target]))
    weight = rows.weight * before.isfinite()
    regime = rows.pick(table.filled[score.expansion.named]).long()
    variable = score.expansion.variables[score.expansion.named]
    sums = (regime.bincount(each.double(), len(variable.knots)) for each in (weight, weight * standard.abs()))
    counts, misses = score.comm.sum(torch.stack(list(sums)))
    scales = (misses + 1e-3) / (counts + 1e-3)
    # The likelihood ratio of two Laplace scales, [regimes, regimes], against each regime as the usual one.
    pooled = (misses[:, None] + misses + 1e-3) / (counts[:, None] + counts + 1e-3)
    ratios = counts[:, None] * (pooled / scales[:, None]).log() + counts * (pooled / scales).log()
    alike = ratios < (thresholds.LEAST_CHANGE * counts[:, None].minimum(counts)).clamp_min(score.threshold)
    usual = score.comm.broadcast(alike[(alike.double() @ counts * counts.sign()).argmax()])
    if usual.all():
        return []
    scale = scales.masked_fill(usual, misses[usual].sum() / counts[usual].sum()).to(standard.dtype)[regime]
    heights = fit_histogram(score, rows, standard / scale, weight, normal=False)
    log_prob = noise.log_density(standard / scale, heights, rows.fold) - (scale * equation.scale(location)).log()
    log_prob = log_prob + equation.warp.slope(values).log() if equation.warp else log_prob
    changed = (variable.basis[~usual] > 0).any(0).nonzero()[:, 0].tolist()
    return [((log_prob - before).nan_to_num(), {span[each] for each in changed})]
