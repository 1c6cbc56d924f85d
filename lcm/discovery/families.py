"""An attribute's family: its base equation, and those that relations put in its place, given a posterior."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lcm.discovery.em import EMState, acting_on, effects, unrelated
from lcm.discovery.fitting import Fit
from lcm.discovery.forms import Form
from lcm.discovery.learner import Estimate, Order, Work
from lcm.discovery.misfit import lack_of_fit
from lcm.discovery.parents import Causes, ParentSet, ParentSetSelector
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.equation import Equation
from lcm.scm.likelihood import Structure
from lcm.scm.mechanism import Cause


@dataclass(frozen=True, eq=False)
class Family:
    base: ParentSet
    related: dict[int, ParentSet]  # by relation
    causes: frozenset[int]  # the object's own variables, in any of the equations
    edges: int
    penalty: float

    @property
    def selective(self) -> frozenset[int]:
        """The variables of its equations whose gaps are not pure chance."""
        return self.base.selective.union(*(each.selective for each in self.related.values()))


def allowed_in(score: CrossValidatedScore, order: Order, target: int, barred: Iterable[int] = ()) -> Causes:
    """The allowed causes of `target`, less the object's own attributes that come later in the order or are `barred`."""
    barred = {*order[order.index(target) :], *barred}
    return frozenset(c for c in score.constraints.allowed[target] if c.of_parent or c.variable not in barred)


def replacement(
    selector: ParentSetSelector, target: int, allowed: Causes, base: Tensor
) -> tuple[ParentSet, float] | None:
    """A relation's equation for the attribute and its net gain, if it beats the `base` log-probabilities [N]."""
    parents = selector.select(target, allowed)
    gain = selector.gain(parents.fit.log_prob - selector.rows.pick(base), parents.selective)
    return (parents, gain.nats - selector.penalty) if gain.exceeds(selector.penalty) else None


class FamilyScores:
    """The best family of any attribute under any order, with the posterior of `state` held fixed."""

    def __init__(
        self, score: CrossValidatedScore, state: EMState, order: Order, flexible: Mapping[int, Causes] | None = None
    ) -> None:
        """For `flexible`, see `ParentSetSelector`. On a relation's rows it holds for what the relation acts on now."""
        self.score, self.state = score, state
        self.related = [
            ParentSetSelector(
                score,
                Rows.related(score.table, posterior),
                state.structure.base,
                flexible={target: its for target, its in (flexible or {}).items() if target in effects(relation)},
            )
            for relation, posterior in zip(state.structure.relations, state.posterior, strict=True)
        ]
        groups = {target: acting_on(state.structure, target) for target in order}
        selectors = {
            each: ParentSetSelector(score, unrelated(score, state.posterior, each), flexible=flexible)
            for each in sorted({*groups.values()})
        }
        if () in selectors:  # On all the objects nothing depends on the state, so its answers serve every phase.
            selectors[()] = score.shared.setdefault(flexible is None, selectors[()])
        self.base = {target: selectors[group] for target, group in groups.items()}
        self.near = self._neighbours(order)
        self.barred: dict[int, Causes] = {}
        self._misfits: dict[Fit, float] = {}
        self._asked: dict[tuple[int, frozenset[int], Causes], Family] = {}
        self._known: dict[tuple[ParentSet, ...], Family] = {}
        self._log_probs: dict[tuple[Family, frozenset[int]], Tensor] = {}

    @classmethod
    def of(cls, score: CrossValidatedScore, state: EMState, estimate: Estimate) -> Self:
        """Where mechanisms may be extended, they are also offered their neighbours in the gradient learner's graph."""
        joined = {*estimate.proposed, *(edge[::-1] for edge in estimate.proposed)}
        neighbours = {
            each: frozenset(Cause(False, one) for one, other in joined if other == each) for each in estimate.order
        }
        return cls(score, state, estimate.order, neighbours if estimate.flexible else None)

    def final(self) -> Self:
        """The same, but that every cause is tested. It shares the fits that were made so far."""
        final, selectors = copy(self), {each: each.as_final() for each in (*self.base.values(), *self.related)}
        final.base = {target: selectors[each] for target, each in self.base.items()}
        final.related, final.barred, final._asked = [selectors[each] for each in self.related], {}, {}
        return final

    def under(self, order: Order, target: int) -> Family:
        barred = self.barred.get(target, frozenset())
        before = frozenset(self.near[target].intersection(order[: order.index(target)]))
        if (asked := (target, before, barred)) not in self._asked:
            allowed = allowed_in(self.score, order, target, set(order) - self.near[target]) - barred
            key = tuple(selector.select(target, allowed) for selector in (self.base[target], *self.related))
            if key not in self._known:
                self._known[key] = self._assemble(target, allowed)
            self._asked[asked] = self._known[key]
        return self._asked[asked]

    def selected(self, order: Order) -> Work[Structure]:
        """`structure`, an attribute at a time."""
        for target in order:
            self.under(order, target)
            yield
        return self.structure(order)

    def log_prob(self, family: Family, selective: frozenset[int]) -> Tensor:
        """[N]: held out, expected under the posterior, and weighted for where the `selective` variables are seen.

        What leaks counts as explained, or an order in which it passes for an edge would fit better.
        """
        if (family, selective) not in self._log_probs:
            target = family.base.fit.equation.target

            def of(parents: ParentSet, selector: ParentSetSelector) -> Tensor:
                form = parents.leaking or Form.of(parents.fit.equation)
                return selector.fit(target, form, selective).log_prob

            log_prob = base = of(family.base, self.base[target])
            for index, parents in family.related.items():
                rows = self.related[index].rows
                change = torch.nan_to_num(of(parents, self.related[index]) - rows.pick(base))
                log_prob = log_prob + rows.per_object(rows.weight * change)
            weight = self.score.missingness.weight(selective) if selective else 1
            self._log_probs[family, selective] = log_prob.masked_fill(self.score.table.absent[target], 0) * weight
        return self._log_probs[family, selective]

    def lack_of_fit(self, family: Family) -> float:
        """In nats, of its base equation."""
        if (fit := family.base.fit) not in self._misfits:
            self._misfits[fit] = lack_of_fit(
                self.score, self.base[fit.equation.target].rows, fit, family.base.causes
            ).least
        return self._misfits[fit]

    def parent_sets(self, order: Order, target: int) -> list[tuple[ParentSet, ParentSetSelector]]:
        """Each equation of the family, with the selector that holds its rows."""
        family = self.under(order, target)
        return [(family.base, self.base[target]), *((each, self.related[i]) for i, each in family.related.items())]

    def structure(self, order: Order, only: Collection[int] | None = None) -> Structure:
        """With `only` some attributes, the others keep the equations of the state."""
        families = {target: self.under(order, target) for target in (order if only is None else only)}

        def merged(old: tuple[Equation, ...], new: Iterable[ParentSet]) -> tuple[Equation, ...]:
            kept = [each for each in old if only is not None and each.target not in only]
            return tuple(sorted([*kept, *(each.fit.equation for each in new)], key=lambda each: each.target))

        relations = [
            replace(
                each, equations=merged(each.equations, (f.related[at] for f in families.values() if at in f.related))
            )
            for at, each in enumerate(self.state.structure.relations)
        ]
        return Structure(merged(self.state.structure.base, (each.base for each in families.values())), tuple(relations))

    def _neighbours(self, order: Order) -> dict[int, set[int]]:
        """The attributes that each might be joined to under some order: its Markov blanket, made mutual."""
        near: dict[int, set[int]] = {target: set() for target in order}
        for target in order:
            for selector in (self.base[target], *self.related):
                for allowed in (self.score.constraints.allowed[target], allowed_in(self.score, order, target)):
                    for of_parent, cause in selector.shortlist(target, allowed)[0]:
                        if not of_parent and cause in near:
                            near[target].add(cause)
                            near[cause].add(target)
        return near

    def _assemble(self, target: int, allowed: Causes) -> Family:
        base = self.base[target].select(target, allowed)
        offers = {
            index: offer
            for index, selector in enumerate(self.related)
            if (offer := replacement(selector, target, allowed, base.fit.log_prob))
        }
        forests = self.state.structure.forests()
        forest = max(forests, key=lambda members: sum(offers[i][1] for i in members if i in offers), default=[])
        related = {index: offers[index][0] for index in forest if index in offers}
        edges, penalty = 0, 0.0
        for index, parents in related.items():
            parts = 1 + sum(cause.of_parent for cause in parents.causes)
            edges, penalty = edges + parts, penalty + parts * self.related[index].penalty
        causes = frozenset(c.variable for each in (base, *related.values()) for c in each.causes if not c.of_parent)
        penalty += len(causes) * self.score.penalty(self.score.objects) / 2
        return Family(base, related, causes, edges + len(causes), penalty)
