"""A structure with its posterior over relations, and the EM steps that improve both."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import networkx as nx
import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.fitting import fit_equation
from lcm.discovery.forms import Form
from lcm.discovery.score import CrossValidatedScore, Gain, Rows
from lcm.scm.constants import SIZES
from lcm.scm.equation import Equation
from lcm.scm.likelihood import Relation, Structure, posterior


@dataclass(frozen=True, eq=False)
class EMState:
    structure: Structure
    log_likelihood: Tensor  # [S], held out
    posterior: Tensor  # [R, P]

    @classmethod
    def of(cls, score: CrossValidatedScore, structure: Structure) -> Self:
        return cls(structure, *posterior(structure, score.table, score.terms))

    def over(self, other: "EMState", score: CrossValidatedScore) -> Gain:
        """The gain in likelihood over `other`, less the penalty of the relations and equations that this one adds."""
        gain = score.gain(self.log_likelihood - other.log_likelihood)
        return replace(gain, nats=gain.nats - _penalty(score, self) + _penalty(score, other))


def run_em(
    score: CrossValidatedScore,
    structure: Structure,
    probability: Tensor,
    steps: int = thresholds.EM_STEPS,
    *,
    only: Collection[int] | None = None,
    released: Collection[int] = (),
    normal: bool = False,
    new: bool = False,
) -> EMState:
    """EM from the posterior `probability` [R, P], with the forms held fixed.

    It refits the relations in `only`, or all, and the base equations of their effects and of the `released` ones.
    `normal` and `new` keep the relations' noise simple; see `fit_equation`.
    """
    for step in range(steps):
        structure = refit(score, structure, probability, only, released, normal, new)
        state = EMState.of(score, _with_rates(score, structure, probability))
        # Where parents are uncertain EM creeps, so carry each pair's probability on the way that it was moving.
        trend = (state.posterior / probability.clamp_min(1e-6)).clamp(*thresholds.OVERRELAXATION) if step else 1.0
        structure, probability = state.structure, (state.posterior * trend).clamp_max(1)
    return state


def refit(
    score: CrossValidatedScore,
    structure: Structure,
    probability: Tensor,
    only: Collection[int] | None,
    released: Collection[int],
    normal: bool = False,
    new: bool = False,
) -> Structure:
    """The M-step of `run_em`, but for the relations' rates."""
    active, relations = range(len(structure.relations)) if only is None else only, list(structure.relations)
    for index in active:
        rows = Rows.related(score.table, probability[index])
        equations = [
            _refitted(score, rows, each, normal, structure.base_of(each.target) if new else None)
            for each in relations[index].equations
        ]
        relations[index] = replace(relations[index], equations=tuple(equations))
    targets = set(released).union(*(effects(relations[index]) for index in active))
    base = [
        _refitted(score, unrelated(score, probability, acting_on(structure, each.target)), each)
        if each.target in targets
        else each
        for each in structure.base
    ]
    return Structure(tuple(base), tuple(relations))


def acting_on(structure: Structure, target: int) -> tuple[int, ...]:
    """The relations that have an equation for the attribute."""
    return tuple(index for index, relation in enumerate(structure.relations) if target in effects(relation))


def effects(relation: Relation) -> set[int]:
    return {equation.target for equation in relation.equations}


def inherited(score: CrossValidatedScore, relation: Relation) -> list[tuple[int, int]]:
    """A relation's edges, as (the parent's attribute, the subject's)."""
    return [
        (cause, each.target) for each in relation.equations for cause in each.reads(score.expansion, of_parent=True)
    ]


def unrelated(score: CrossValidatedScore, probability: Tensor, relations: Collection[int]) -> Rows:
    """Every object, weighted by the chance that it is the subject of none of the relations."""
    weight = probability.new_ones(len(score.table))
    if relations:
        weight = weight.index_add(0, score.table.pairs.subject, probability[list(relations)].sum(0), alpha=-1)
    return Rows(score.table, weight.clamp_min(0))


def is_acyclic(score: CrossValidatedScore, structure: Structure) -> bool:
    """Whether no scene can hold a cycle. One forest cannot close one; two could, through each other's effects."""
    graph = nx.DiGraph((cause, each.target) for each in structure.equations() for cause in each.reads(score.expansion))
    across = [(*edge, relation.forest) for relation in structure.relations for edge in inherited(score, relation)]
    graph.add_edges_from(edge[:2] for edge in across)
    return all(
        len({forest for cause, effect, forest in across if {cause, effect} <= loop}) <= 1
        for loop in nx.strongly_connected_components(graph)
    )


def _refitted(
    score: CrossValidatedScore, rows: Rows, old: Equation, normal: bool = False, scale_like: Equation | None = None
) -> Equation:
    form = Form.of(old)
    return fit_equation(score, rows, old.target, form, start=old, normal=normal, scale_like=scale_like).equation


def _penalty(score: CrossValidatedScore, state: EMState) -> float:
    """Besides its parts, a set of relations pays for doubt over a related pair's predicate.

    Two predicates that the data cannot tell apart are one, however much their mixture makes up for a slight misfit.
    It is most likely to be that where they have the same edges.
    """
    relations, chance = state.structure.relations, state.posterior
    parts = sum(len(each.equations) + len(inherited(score, each)) for each in relations)
    penalty = thresholds.RELATION_EDGES * score.penalty(score.objects) * len(relations) + score.threshold * parts
    for members in state.structure.forests():
        for one, other in combinations(members, 2):
            both = chance[[one, other]]
            doubt = score.total(torch.special.entr(both).sum(0) - torch.special.entr(both.sum(0)))
            alike = inherited(score, relations[one]) == inherited(score, relations[other])
            penalty += doubt * (thresholds.SAME_EDGES_DOUBT if alike else thresholds.OTHER_EDGES_DOUBT)
    return penalty


def _with_rates(score: CrossValidatedScore, structure: Structure, probability: Tensor) -> Structure:
    """The prior expects (K − 1)·Kπ_r / (1 + KΣπ) subjects of relation r; match that to the posterior, size by size."""
    if not structure.relations:
        return structure
    table = score.table
    counts = probability.new_zeros(len(probability) + 1, SIZES, dtype=torch.float64)
    parts = (
        probability.split([k * k * len(scenes) for k, scenes in table.pairs.groups], dim=1) if len(table.pairs) else ()
    )
    for (k, scenes), part in zip(table.pairs.groups, parts, strict=True):
        counts[:-1, min(k, SIZES - 1)] += part.sum(1)
        counts[-1, min(k, SIZES - 1)] += (k - 1) * len(scenes)
    counts = score.comm.sum(counts)
    overall = (counts[:-1].sum(1, keepdim=True) + 0.5) / (counts[-1].sum() + 1)
    rates = (counts[:-1] + thresholds.RATE_PRIOR * overall) / (counts[-1] + thresholds.RATE_PRIOR)
    for members in structure.forests():
        rates[members] /= (1 - rates[members].sum(0)).clamp_min(thresholds.LEAST_FREE)
    log_odds = rates.log().to(probability.dtype)
    relations = (replace(relation, log_odds=each) for relation, each in zip(structure.relations, log_odds, strict=True))
    return replace(structure, relations=tuple(relations))
