"""A structure with its posterior over relations, and the EM steps that improve both."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import networkx as nx
import torch
from torch import Tensor

from lcm.discovery.fitting import fit_equation
from lcm.discovery.score import CrossValidatedScore, Gain, Rows
from lcm.scm.likelihood import SIZES, Relation, Structure, posterior

RELATION_EDGES = 2
"""A relation costs as much as this many edges that hold for every object."""


@dataclass(frozen=True, eq=False)
class State:
    structure: Structure
    log_likelihood: Tensor  # [S], held out
    posterior: Tensor  # [R, P]

    @classmethod
    def of(cls, score: CrossValidatedScore, structure: Structure) -> Self:
        return cls(structure, *posterior(structure, score.table, score.terms))

    def over(self, other: "State", score: CrossValidatedScore) -> Gain:
        """The gain in likelihood over `other`, less the price of the relations and equations that this one adds."""
        gain = score.gain(self.log_likelihood - other.log_likelihood)
        return replace(gain, nats=gain.nats - _price(score, self) + _price(score, other))


def improve(
    score: CrossValidatedScore,
    structure: Structure,
    probability: Tensor,
    steps: int,
    *,
    only: Collection[int] | None = None,
    released: Collection[int] = (),
    normal: bool = False,
    young: bool = False,
) -> State:
    """EM from the posterior `probability` [R, P], with the columns held fixed.

    It refits the relations in `only`, or all, and the usual equations of their effects and of the `released` ones.
    """
    active = range(len(structure.relations)) if only is None else only
    targets = {*released, *(equation.target for index in active for equation in structure.relations[index].equations)}
    for step in range(steps):
        relations = list(structure.relations)
        for index in active:
            rows = Rows.related(score.table, probability[index])
            equations = [
                fit_equation(
                    score,
                    rows,
                    each.target,
                    each.columns,
                    start=each,
                    normal=normal,
                    young_beside=structure.root(each.target) if young else None,
                ).equation
                for each in relations[index].equations
            ]
            relations[index] = replace(relations[index], equations=tuple(equations))
        roots = [
            fit_equation(
                score,
                unrelated(score, probability, acting_on(structure, root.target)),
                root.target,
                root.columns,
                start=root,
            ).equation
            if root.target in targets
            else root
            for root in structure.roots
        ]
        state = State.of(score, _with_rates(score, Structure(tuple(roots), tuple(relations)), probability))
        # Where parents are uncertain EM creeps, so carry each pair's probability on the way that it was moving.
        trend = (state.posterior / probability.clamp_min(1e-6)).clamp(0.6, 1.6) if step else 1.0
        structure, probability = state.structure, (state.posterior * trend).clamp_max(1)
    return state


def acting_on(structure: Structure, target: int) -> tuple[int, ...]:
    """The relations that have an equation for the attribute."""
    return tuple(index for index, relation in enumerate(structure.relations) if target in effects(relation))


def effects(relation: Relation) -> set[int]:
    return {equation.target for equation in relation.equations}


def inherited(score: CrossValidatedScore, relation: Relation) -> list[tuple[int, int]]:
    """A relation's edges, as (the parent's attribute, the subject's)."""
    return [
        (cause, each.target) for each in relation.equations for cause in each.causes(score.expansion, of_parent=True)
    ]


def unrelated(score: CrossValidatedScore, probability: Tensor, relations: Collection[int]) -> Rows:
    """Every object, weighted by the chance that it is the subject of none of the relations."""
    weight = probability.new_ones(len(score.table))
    if relations:
        weight = weight.index_add(0, score.table.pairs.subject, probability[list(relations)].sum(0), alpha=-1)
    return Rows(score.table, weight.clamp_min(0))


def is_sound(score: CrossValidatedScore, structure: Structure) -> bool:
    """Whether no scene can hold a cycle. One forest cannot close one; two could, through each other's effects."""
    graph = nx.DiGraph((cause, each.target) for each in structure.equations() for cause in each.causes(score.expansion))
    across = [(*edge, relation.forest) for relation in structure.relations for edge in inherited(score, relation)]
    graph.add_edges_from(edge[:2] for edge in across)
    return all(
        len({forest for cause, effect, forest in across if {cause, effect} <= loop}) <= 1
        for loop in nx.strongly_connected_components(graph)
    )


def _price(score: CrossValidatedScore, state: State) -> float:
    """Besides its parts, a set of relations pays for doubt over a related pair's predicate.

    Two predicates that the data cannot tell apart are one, however much their mixture makes up for a slight misfit.
    It is most likely to be that where they have the same edges.
    """
    relations, chance = state.structure.relations, state.posterior
    parts = sum(len(each.equations) + len(inherited(score, each)) for each in relations)
    price = RELATION_EDGES * score.price(score.objects) * len(relations) + score.threshold * parts
    for members in state.structure.forests():
        for one, other in combinations(members, 2):
            both = chance[[one, other]]
            doubt = score.total(torch.special.entr(both).sum(0) - torch.special.entr(both.sum(0)))
            price += doubt / (2 if inherited(score, relations[one]) == inherited(score, relations[other]) else 8)
    return price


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
    rates = (counts[:-1] + 50 * overall) / (counts[-1] + 50)
    for members in structure.forests():
        rates[members] /= (1 - rates[members].sum(0)).clamp_min(0.002)
    log_odds = rates.log().to(probability.dtype)
    relations = (replace(relation, log_odds=each) for relation, each in zip(structure.relations, log_odds, strict=True))
    return replace(structure, relations=tuple(relations))
