"""Local search over causal orders (Teyssier and Koller, 2005), and which directions the data decides."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import torch

from lcm.discovery import thresholds
from lcm.discovery.confidence import confidence
from lcm.discovery.families import FamilyScores
from lcm.discovery.interventions import with_shifts
from lcm.discovery.learner import Order, Work
from lcm.discovery.score import Gain
from lcm.scm.mechanism import Cause


@dataclass(frozen=True)
class Direction:
    loss: float | None  # of held-out likelihood with the edge turned round; None if the constraints forbid that
    confidence: float  # that it points this way, if it is an edge


def best_order(families: FamilyScores, order: Order) -> Work[Order]:
    """Move each attribute in turn to its best place, until none moves. Functions of the regime come first."""
    settings, required = families.score.contexts.settings, families.score.constraints.required
    order = tuple(sorted(order, key=lambda each: each not in settings or bool(required[each])))
    for _ in range(thresholds.ORDER_SWEEPS):
        start = order
        for target in start:
            gains = {move: _net_gain(families, order, move) for move in _moves(families, order, target)}
            if gains and max(gains.values()) > thresholds.LEAST_MOVE:
                order = max(gains, key=gains.__getitem__)
            yield
        if order == start and (order := (yield from _sparser(families, order))) == start:
            break
    return order


def _moves(families: FamilyScores, order: Order, target: int) -> list[Order]:
    passing = (move for other in sorted(families.near[target]) for move in _passing(families, order, target, other))
    return list(dict.fromkeys(passing))


def _sparser(families: FamilyScores, order: Order) -> Work[Order]:
    """A better order with fewer edges, if one lies beyond turns that change nothing, as in GRaSP (Lam et al., 2022)."""
    queue, turned = [order], set[frozenset[int]]()
    for current in queue:
        for cause, effect in sorted(_edges(families, current)):
            if frozenset((cause, effect)) in turned:
                continue
            if current is order:
                yield
            for step in _passing(families, current, cause, effect):
                gain, added, _, _ = _compare(families, current, step)
                if added or -gain.nats > thresholds.DIRECTION_MARGIN + thresholds.DECISIVE_ERRORS * gain.error:
                    continue
                for move in (*_moves(families, step, cause), *_moves(families, step, effect)):
                    if (
                        _compare(families, order, move)[1] < 0
                        and _net_gain(families, order, move) > thresholds.LEAST_MOVE
                    ):
                        return move
                turned.add(frozenset((cause, effect)))
                queue.append(step)
                break
    return order


def directions(
    families: FamilyScores, order: Order, known: Collection[tuple[int, int]] = ()
) -> Work[dict[tuple[int, int], Direction]]:
    """By (cause, effect), but for the `known` edges.

    An edge is in doubt if some order turns it, has no more edges, and fits nearly as well. Any order would fit
    as well with free densities. So a lead must exceed what the equations misfit by, too.
    """
    score, edges = families.score, _edges(families, order)
    losses: dict[tuple[int, int], float] = {}
    sure = {edge: float(edge not in known) for edge in edges}
    queue = [order]
    for current in queue:
        for cause, effect in sorted(_edges(families, current) & edges):
            if current is order and (cause, effect) not in known:
                yield
            for move in (*_passing(families, current, effect, cause), *_passing(families, current, cause, effect)):
                if (cause, effect) in known or (sure[cause, effect] < thresholds.DECIDED and current is not order):
                    break
                gain, added, _, misfit = _compare(families, order, move)
                turned = {(a, b) for a, b in edges if move.index(b) < move.index(a)}
                losses |= {edge: min(losses.get(edge, torch.inf), -gain.nats) for edge in turned}
                if added > 0:
                    continue
                misfit += sum(families.lack_of_fit(families.under(order, each)) for each in {b for _, b in turned})
                chance = thresholds.DIRECTION_MARGIN + thresholds.DIRECTION_ERRORS * gain.error
                lead = min(-gain.nats, _refutation(families, move, turned))
                found = confidence(lead, chance + misfit + score.min_gain * score.objects / 2)
                if found < thresholds.DECIDED <= max((sure[edge] for edge in turned), default=0):
                    queue.append(move)
                sure |= {edge: min(sure[edge], found) for edge in turned}
    required, allowed = score.constraints.required, score.constraints.allowed
    for cause, effect in edges:
        if Cause(False, cause) in required[effect] or Cause(False, effect) not in allowed[cause]:
            losses.pop((cause, effect), None)
    return {
        edge: Direction(losses.get(edge), sure[edge] if edge in losses else 1.0) for edge in edges.difference(known)
    }


def _refutation(families: FamilyScores, move: Order, turned: Collection[tuple[int, int]]) -> float:
    """The most that a lead can say against `move`.

    Logits fit any dependence, so a lead of categorical effects counts only as far as the other way round misfits.
    """
    score = families.score
    discrete = all(score.expansion.variables[effect].discrete for _, effect in turned)
    if not discrete or score.contexts.features or any(score.intervened):
        return torch.inf
    return sum(families.lack_of_fit(families.under(move, cause)) for cause in {cause for cause, _ in turned})


def _edges(families: FamilyScores, order: Order) -> frozenset[tuple[int, int]]:
    return frozenset(
        (cause, each) for each in order for cause in families.under(order, each).causes.intersection(order)
    )


def _passing(families: FamilyScores, order: Order, target: int, other: int) -> Iterator[Order]:
    """Orders in which `target` has just passed `other`: alone, and with the kin that must keep to one side of it."""
    if not families.score.contexts.settings.isdisjoint((target, other)):
        return
    ahead = order.index(other) < order.index(target)
    walk = order[::-1] if ahead else order
    start, end = walk.index(target), walk.index(other)
    kin = [target]
    for each in walk[start + 1 : end]:
        links = ((each, one) if ahead else (one, each) for one in kin)
        if any(cause in families.under(order, effect).causes for cause, effect in links):
            kin.append(each)
    for moved in dict.fromkeys([(target,), tuple(kin)]):
        move = (*(each for each in walk[: end + 1] if each not in moved), *moved, *walk[end + 1 :])
        move = move[::-1] if ahead else move
        if families.score.constraints.respects(move):
            yield move


def _net_gain(families: FamilyScores, order: Order, move: Order) -> float:
    gain, added, penalty, misfit = _compare(families, order, move)
    return gain.nats - penalty - added * misfit


def _compare(families: FamilyScores, order: Order, move: Order) -> tuple[Gain, int, float, float]:
    """The gain of `move` over `order`, the edges that it adds, their penalty, and what misfit may account for."""
    was, now = ({each: place for place, each in enumerate(its)} for its in (order, move))
    shifted = [
        target
        for target in order
        if any((was[each] < was[target]) != (now[each] < now[target]) for each in families.near[target])
    ]
    pairs = [(families.under(move, target), families.under(order, target)) for target in shifted]
    changed = [(new, old) for new, old in pairs if new is not old]
    if not changed:
        return Gain(0.0, 0.0), 0, 0.0, 0.0
    gaps = frozenset[int]().union(*(each.selective for pair in changed for each in pair))
    shifts = [[with_shifts(families, each, families.log_prob(each, gaps)) for each in pair] for pair in changed]
    differences = [new - old for (new, _), (old, _) in shifts]
    contexts = sum(new - old for (_, new), (_, old) in shifts)
    gain = families.score.gain(torch.stack(differences).sum(0), families.score.table.scene)
    misfits = [max(each.base.misfit for each in pair) for pair in changed]
    return (
        gain,
        sum(new.edges - old.edges for new, old in changed) + contexts,
        sum(new.penalty - old.penalty for new, old in changed) + contexts * families.score.threshold / 2,
        sum(misfits) if gaps else max(misfits),  # Selection bends every equation on the way to what selects.
    )
