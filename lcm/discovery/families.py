"""An attribute's family: its usual equation, and those that relations put in its place, given a posterior."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lcm.discovery.em import State, acting_on, unrelated
from lcm.discovery.parents import Choice, Chooser
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.likelihood import Structure

Order = tuple[int, ...]
"""The attributes that vary, causes before effects."""


@dataclass(frozen=True, eq=False)
class Family:
    root: Choice
    related: dict[int, Choice]  # by relation
    log_prob: Tensor  # [N]: expected under the posterior, held out
    causes: frozenset[int]  # of the object's own variables, in any of the equations
    edges: int
    price: float


def allowed_in(score: CrossValidatedScore, order: Order, target: int) -> frozenset[int]:
    return score.constraints.allowed[target].difference(order[order.index(target) :])


def replacement(chooser: Chooser, target: int, allowed: frozenset[int], usual: Tensor) -> tuple[Choice, float] | None:
    """A relation's equation for the attribute and its net gain, if it beats the `usual` log-probabilities [N]."""
    choice, rows = chooser.choose(target, allowed), chooser.rows
    gain = chooser.score.gain(rows.weight * (choice.fit.log_prob - rows.pick(usual)))
    return (choice, gain.nats - chooser.price) if gain.exceeds(chooser.price) else None


class Families:
    """The best family of any attribute under any order, with the posterior of `state` held fixed."""

    def __init__(self, score: CrossValidatedScore, state: State, order: Order, thorough: bool = False) -> None:
        self.score, self.state = score, state
        self.related = [
            Chooser(score, Rows.related(score.table, each), state.structure.roots, thorough=thorough)
            for each in state.posterior
        ]
        groups = {target: acting_on(state.structure, target) for target in order}
        choosers = {
            each: Chooser(score, unrelated(score, state.posterior, each), thorough=thorough)
            for each in sorted({*groups.values()})
        }
        self.usual = {target: choosers[group] for target, group in groups.items()}
        self.near = self._neighbours(order)
        self.barred: dict[int, frozenset[int]] = {}
        self._known: dict[tuple[Choice, ...], Family] = {}

    def under(self, order: Order, target: int) -> Family:
        distant = set(order) - self.near[target]
        allowed = allowed_in(self.score, order, target) - distant - self.barred.get(target, frozenset())
        key = tuple(chooser.choose(target, allowed) for chooser in (self.usual[target], *self.related))
        if key not in self._known:
            self._known[key] = self._assemble(target, allowed)
        return self._known[key]

    def choices(self, order: Order, target: int) -> list[tuple[Choice, Chooser]]:
        """Each equation of the family, with the chooser that holds its rows."""
        family = self.under(order, target)
        related = [(choice, self.related[index]) for index, choice in family.related.items()]
        return [(family.root, self.usual[target]), *related]

    def structure(self, order: Order) -> Structure:
        families = [self.under(order, target) for target in sorted(order)]
        relations = [
            replace(
                relation,
                equations=tuple(each.related[index].fit.equation for each in families if index in each.related),
            )
            for index, relation in enumerate(self.state.structure.relations)
        ]
        return Structure(tuple(family.root.fit.equation for family in families), tuple(relations))

    def _neighbours(self, order: Order) -> dict[int, set[int]]:
        """The attributes that each might be joined to under some order: its Markov blanket, made mutual."""
        near: dict[int, set[int]] = {target: set() for target in order}
        for target in order:
            for chooser in (self.usual[target], *self.related):
                for allowed in (self.score.constraints.allowed[target], allowed_in(self.score, order, target)):
                    for cause in chooser.shortlist(target, allowed)[0].intersection(order):
                        near[target].add(cause)
                        near[cause].add(target)
        return near

    def _assemble(self, target: int, allowed: frozenset[int]) -> Family:
        root = self.usual[target].choose(target, allowed)
        usual = root.fit.log_prob
        offers = {
            index: offer
            for index, chooser in enumerate(self.related)
            if (offer := replacement(chooser, target, allowed, usual))
        }

        def worth(members: Iterable[int]) -> float:
            return sum(offers[index][1] for index in members if index in offers)

        forest = max(self.state.structure.forests(), key=worth, default=[])
        related = {index: offers[index][0] for index in forest if index in offers}
        width, log_prob, edges, price = len(self.score.expansion.variables), usual, 0, 0.0
        for index, choice in related.items():
            rows = self.related[index].rows
            log_prob = log_prob + rows.per_object(
                rows.weight * torch.nan_to_num(choice.fit.log_prob - rows.pick(usual))
            )
            parts = 1 + sum(cause >= width for cause in choice.causes)
            edges, price = edges + parts, price + parts * self.related[index].price
        causes = frozenset(cause for choice in (root, *related.values()) for cause in choice.causes if cause < width)
        price += len(causes) * self.score.price(self.score.objects) / 2
        return Family(root, related, log_prob, causes, edges + len(causes), price)
