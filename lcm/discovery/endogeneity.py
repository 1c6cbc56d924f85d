"""Groups of attributes whose edges may stand in for a hidden cause within the object.

Such an edge passes on only the noise of its cause. So that noise is offered in the cause's place and beside it, as a
control function (Hausman, 1978).
"""

from collections.abc import Collection
from typing import NamedTuple

import networkx as nx

from lcm.discovery import thresholds
from lcm.discovery.confounders import normal_scores
from lcm.discovery.em import EMState, acting_on, unrelated
from lcm.discovery.learner import Order
from lcm.discovery.parents import Causes, ParentSetSelector
from lcm.discovery.sample import Sample
from lcm.discovery.score import CrossValidatedScore, Gain
from lcm.scm.mechanism import Cause


class Suspect(NamedTuple):
    """An edge, or a group with all its suspect edges."""

    members: frozenset[int]
    stake: float  # the nats that the edges gain
    promise: float  # the nats that control functions gain over them, with the penalties that they save
    endogenous: bool  # whether one of those clearly serves better than its edge


def suspect_groups(sample: Sample, score: CrossValidatedScore, state: EMState, order: Order) -> list[Suspect]:
    """Cliques of suspect edges, and the attributes that endogenous edges join, the most promising first.

    The first members of a clique may be recorded causes of the others, so it is also tried without them. A pair comes
    after the larger groups, for it could take the place of a part of one.
    """
    edges = _suspect_edges(sample, score, state)
    endogenous = nx.Graph(tuple(each.members) for each in edges if each.endogenous)
    cliques = (sorted(it, key=order.index) for it in nx.find_cliques(nx.Graph(tuple(each.members) for each in edges)))
    larger = [each[start:] for each in cliques for start in range(len(each) - 2)]

    def group(members: Collection[int]) -> Suspect:
        _, stakes, promises, flags = zip(*(each for each in edges if each.members.issubset(members)), strict=True)
        return Suspect(frozenset(members), sum(stakes), sum(promises), any(flags))

    groups = dict.fromkeys(map(group, [*nx.connected_components(endogenous), *larger, *endogenous.edges]))
    return sorted(groups, key=lambda each: (not each.endogenous, len(each.members) == 2, -each.promise / each.stake))


def _suspect_edges(sample: Sample, score: CrossValidatedScore, state: EMState) -> list[Suspect]:
    """A hidden cause shows only where its edge is the side of a triangle."""
    expansion, base = score.expansion, state.structure.base
    reads = {each.target: each.reads(expansion) for each in base}
    skeleton = nx.Graph((cause, effect) for effect, causes in reads.items() for cause in causes)
    edges = [
        (cause, effect)
        for effect, causes in reads.items()
        for cause in causes
        if cause in reads
        and Cause(False, cause) not in score.constraints.required[effect]
        and nx.common_neighbors(skeleton, cause, effect)
    ]
    if not edges:
        return []
    noise, causes = dict(zip(reads, normal_scores(score, state), strict=True)), sorted({cause for cause, _ in edges})
    its = sample.with_hidden(score.table, "object", [noise[each] for each in causes])
    controls = {each: Cause(False, place) for place, each in enumerate(causes, expansion.label)}
    groups = {effect: acting_on(state.structure, effect) for _, effect in edges}
    selectors = {each: ParentSetSelector(its, unrelated(its, state.posterior, each)) for each in {*groups.values()}}
    found = []
    for cause, effect in edges:
        given = frozenset(Cause(False, its.expansion.label if at == expansion.label else at) for at in reads[effect])
        if suspect := _test(selectors[groups[effect]], effect, given, Cause(False, cause), controls[cause]):
            found.append(suspect)
    return found


def _test(selector: ParentSetSelector, effect: int, given: Causes, cause: Cause, control: Cause) -> Suspect | None:
    plain = selector.select(effect, given)

    def over_plain(allowed: Causes) -> tuple[Gain, Causes]:
        found = selector.select(effect, allowed)
        return selector.gain(found.fit.log_prob - plain.fit.log_prob, plain.selective), found.causes

    stake, suspects = max(-over_plain(given - {cause})[0].nats, selector.penalty), []
    for gain, causes in map(over_plain, (given - {cause} | {control}, given | {control})):
        saved = len(plain.causes) - len(causes)
        net = gain.nats + saved * selector.penalty
        endogenous = net > 0 if saved > 0 else gain.exceeds((1 - saved) * selector.penalty)
        replaces = cause not in causes and -net < thresholds.NOISE_LOSS * stake + selector.penalty
        if control in causes and (endogenous or replaces):
            suspects.append(Suspect(frozenset([cause.variable, effect]), stake, net, endogenous))
    return max(suspects, key=lambda each: (each.endogenous, each.promise), default=None)
