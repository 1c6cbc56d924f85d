"""The structural model and its likelihood, with each scene's forest of relations summed out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from lcm.devices import constant
from lcm.scm import noise
from lcm.scm.basis import BasisExpansion
from lcm.scm.constants import SIZES
from lcm.scm.equation import Equation
from lcm.scm.forest import log_forests, marginals
from lcm.scm.table import Table

Terms = Callable[[Equation, bool], Tensor]
"""An equation's log-probabilities on a table: for every object [N], or, given True, for every pair [P]."""


@dataclass(frozen=True, eq=False)
class Relation:
    """A predicate: the equations that replace an object's base ones while it has a parent under this predicate.

    An object has at most one parent in each forest, and each attribute is acted on in one forest only.
    """

    forest: int
    equations: tuple[Equation, ...]
    log_odds: Tensor  # [SIZES]: log(K·π), by the number K of objects


@dataclass(frozen=True, eq=False)
class Structure:
    """`base` has one equation for each attribute that varies: the invariant mechanisms."""

    base: tuple[Equation, ...]
    relations: tuple[Relation, ...] = ()

    def base_of(self, target: int) -> Equation:
        return next(equation for equation in self.base if equation.target == target)

    def equations(self) -> Iterator[Equation]:
        yield from self.base
        for relation in self.relations:
            yield from relation.equations

    def effects_of(self, variable: int, expansion: BasisExpansion) -> set[int]:
        """The attributes with an equation that reads this variable of the object itself."""
        return {each.target for each in self.equations() if variable in each.reads(expansion)}

    def averaged(self, expansion: BasisExpansion, by_class: bool = True) -> "Structure":
        """The mean over the folds. With `by_class`, each label may get slopes of its own on the base mechanisms."""
        relations = (
            Relation(each.forest, tuple(one.averaged(expansion) for one in each.equations), each.log_odds.clone())
            for each in self.relations
        )
        return Structure(tuple(each.averaged(expansion, by_class) for each in self.base), tuple(relations))

    def moved(self, old: BasisExpansion, new: BasisExpansion) -> "Structure":
        """The same in an expansion with more hidden causes, behind which the label's features have moved."""
        first, shift = old.span(old.label).start, len(new.owners) - len(old.owners)

        def of(equations: tuple[Equation, ...]) -> tuple[Equation, ...]:
            mechanisms = (each.mechanism.renumbered(lambda at: at + shift * (at >= first)) for each in equations)
            return tuple(replace(each, mechanism=its) for each, its in zip(equations, mechanisms, strict=True))

        return Structure(of(self.base), tuple(replace(each, equations=of(each.equations)) for each in self.relations))

    def forests(self) -> list[list[int]]:
        """The relations of each forest."""
        names = sorted({relation.forest for relation in self.relations})
        return [[index for index, each in enumerate(self.relations) if each.forest == name] for name in names]


def cached_terms(table: Table) -> Terms:
    """Terms on the table, each worked out once and kept for as long as its equation lives.

    An intervened value has none, which gives the truncated factorisation (Cooper and Yoo, 1999).
    """
    known: WeakKeyDictionary[Equation, dict[bool, Tensor]] = WeakKeyDictionary()

    def terms(equation: Equation, paired: bool) -> Tensor:
        its = known.setdefault(equation, {})
        if paired not in its:
            its[paired] = equation.log_prob(table, *((table.pairs.subject, table.pairs.object) if paired else ()))
            if table.intervened is not None:
                cut = table.intervened[equation.target]
                its[paired] = its[paired].masked_fill(cut[table.pairs.subject] if paired else cut, torch.nan)
        return its[paired]

    return terms


def log_likelihood(structure: Structure, table: Table) -> Tensor:
    """[S] float64: log p(attributes | labels, scene attributes, count) in standardised units.

    log p = Σ log p(z | no parent) + Σ over forests of [log det(diag(W·1 + 1) − W) − (K − 1)·log(1 + K·Σπ)],
    where W[p, q] = Σ_r π_r · p(z^p | z^q, r) / p(z^p | no parent).
    """
    total, weights = _factors(structure, table, cached_terms(table))
    forests = (weights[constant(members, table.count)] for members in structure.forests())
    return sum((log_forests(table.pairs, each) for each in forests), total)


@torch.no_grad()
def posterior(structure: Structure, table: Table, terms: Terms | None = None) -> tuple[Tensor, Tensor]:
    """`log_likelihood` [S], and the probability of each relation on each pair [R, P]."""
    total, weights = _factors(structure, table, terms or cached_terms(table))
    probability = torch.zeros_like(weights)
    for members in structure.forests():
        log_sum, probability[members] = marginals(table.pairs, weights[members])
        total = total + log_sum
    return total, probability


def log_weights(structure: Structure, table: Table, terms: Terms) -> Tensor:
    """[R, P]: log W of each relation."""
    if not structure.relations:
        return table.coded.new_zeros(0, len(table.pairs))
    pairs, weights, log_odds = table.pairs, [], _log_odds(structure, table)
    sizes = torch.arange(table.largest + 1, device=log_odds.device).clamp_min(1).to(log_odds)
    for relation, log_rate in zip(structure.relations, log_odds - sizes.log(), strict=True):
        weight = torch.where(pairs.distinct, log_rate.index_select(0, pairs.size), -torch.inf)
        for equation in relation.equations:  # a missing value says nothing either way
            base = terms(structure.base_of(equation.target), False).index_select(0, pairs.subject)
            weight = weight + (terms(equation, True) - base).nan_to_num()
        weights.append(weight)
    return torch.stack(weights)


def _log_odds(structure: Structure, table: Table) -> Tensor:
    """[R, largest + 1]: by the number of objects."""
    sizes = torch.arange(table.largest + 1, device=table.count.device).clamp_max(SIZES - 1)
    return torch.stack([relation.log_odds for relation in structure.relations])[:, sizes]


def _factors(structure: Structure, table: Table, terms: Terms) -> tuple[Tensor, Tensor]:
    """The part of the log-likelihood that needs no sum over forests [S], and `log_weights`."""
    alone = (_without_gaps(terms(each, False), table, each.target) for each in structure.base)
    total = table.per_scene(sum(alone, table.coded.new_zeros(len(table))))
    for members in structure.forests():
        odds = _log_odds(structure, table)[constant(members, table.count)].exp().sum(0)
        total = total - (table.count - 1).clamp_min(0) * odds.log1p()[table.count]
    return total, log_weights(structure, table, terms)


def _without_gaps(log_prob: Tensor, table: Table, target: int) -> Tensor:
    """A value whose cause is missing is scored by a vague density, so that more edges never mean fewer terms."""
    if table.complete:
        return log_prob
    variable = table.expansion.variables[target]
    vague = -math.log(len(variable.knots)) if variable.discrete else noise.locate(table.targets[target])[2].log()
    return torch.where(log_prob.isnan(), table.natural[target] * vague, log_prob)
