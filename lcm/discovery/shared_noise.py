"""Hidden causes within an object. One takes the place of edges if it fits better, or as well with fewer."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations, product

import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.confounders import draw_factor, normal_scores
from lcm.discovery.em import acting_on, refit
from lcm.discovery.endogeneity import Suspect, suspect_groups
from lcm.discovery.families import FamilyScores, allowed_in
from lcm.discovery.learner import Estimate
from lcm.discovery.marginal import Edges, MarginalFit
from lcm.scm.equation import Equation
from lcm.scm.hidden import impute_one, uniform
from lcm.scm.mechanism import Cause


def confound_within_objects(best: MarginalFit) -> Iterator[MarginalFit]:
    """The best so far, after each group that is tried. Its estimate names the edges that a hidden cause ties with."""
    tried, failures = set[frozenset[int]](), 0
    groups = suspect_groups(best.sample, best.score, best.state, best.estimate.order)
    while groups and failures < thresholds.PATIENCE:
        if (group := groups.pop(0)).members in tried:
            continue
        tried.add(group.members)
        within = _within(group.members, best.estimate)
        if (guess := _first_guess(best, group, within)) is None:
            continue
        found = _with_hidden_cause(best, group, within, guess)
        if found and found[0].beats(best):
            best, failures = found[0], 0
            groups = suspect_groups(best.sample, best.score, best.state, best.estimate.order)
        elif found and found[0].edges == best.edges and not best.beats(found[0]):
            best = replace(best, estimate=replace(best.estimate, in_doubt=(*best.estimate.in_doubt, *sorted(found[1]))))
        else:
            failures += 1
        yield best


def _first_guess(start: MarginalFit, group: Suspect, within: Edges) -> Tensor | None:
    """[N]: a draw of the first factor of the members' noise, if its correlations could make up for their edges."""
    score, order, members = start.score, start.estimate.order, sorted(group.members)
    structure = _without(FamilyScores(score, start.state, order), within).structure(order, members)
    noise = normal_scores(score, replace(start.state, structure=structure))
    noise = noise[[score.expansion.effects.index(each) for each in members]]
    covariance = score.comm.sum(noise @ noise.T).cpu() / score.objects + 1e-3 * torch.eye(len(members))
    variances, axes = torch.linalg.eigh(covariance)
    information = (covariance.diagonal().log().sum() - variances.log().sum()) / 2
    found = score.comm.broadcast(torch.cat([information[None], variances[-1:], axes[:, -1]]))
    if score.objects * float(found[0]) < thresholds.FACTOR_SHARE * group.stake:
        return None
    sums, correlation = (
        math.sqrt(len(members)) * found[2:].to(noise) @ noise,
        (float(found[1]) - 1) / (len(members) - 1),
    )
    return draw_factor(sums, len(members), correlation, uniform(score.table, -1, per_object=True))


def _with_hidden_cause(
    start: MarginalFit, group: Suspect, barred: Edges, guess: Tensor
) -> tuple[MarginalFit, Edges] | None:
    """Also the edges between the members that it does without.

    They are all barred at first, for they would leave it nothing to explain. Those that come back are then tested by
    backward elimination, since the draws that an edge has shaped flatter it.
    """
    estimate, score = start.estimate, start.sample.with_hidden(start.score.table, "object", [guess])
    tested = {(each.cause, each.effect): each.evidence.gain for each in estimate.tests if each.relation is None}
    proposed = (*estimate.proposed, *(edge for edge in tested if edge[0] < score.expansion.named))
    estimate = replace(estimate, hidden=(*estimate.hidden, "object"), proposed=proposed)
    structure = start.state.structure.moved(start.score.expansion, score.expansion)
    first = replace(start, estimate=estimate, score=score, state=replace(start.state, structure=structure))
    members, stake = group.members, max(group.stake, sum(tested.get(edge, 0) for edge in barred))

    def improved(found: MarginalFit | None, without: Edges, times: int = 1) -> MarginalFit | None:
        """No other attribute becomes a new cause, for a proxy of the hidden one would hold on to its place."""
        foreign = frozenset(product(set(estimate.order) - members, members)) - start.own_edges
        for _ in range(times):
            found = found and _improved(found, without | foreign, members)
        return found

    if not (bare := improved(first, barred)) or start.over(bare).exceeds(thresholds.FIRST_LOSS * stake):
        return None
    members |= _listening(bare)
    bare = improved(bare, barred := _within(members, estimate))
    best = improved(bare, frozenset(), 2)
    if not best or start.over(best).exceeds(len(barred) * score.penalty(score.objects)):
        return None
    for edge in sorted(kept := barred & best.own_edges, key=lambda each: tested.get(each, 0)):
        if (fewer := improved(bare, barred - kept | {edge}, 2)) and not best.beats(fewer):
            best, kept = fewer, kept - {edge}
    return best, barred - kept


def _within(members: Collection[int], estimate: Estimate) -> Edges:
    return frozenset(combinations(sorted(members, key=estimate.order.index), 2))


def _without(families: FamilyScores, barred: Edges) -> FamilyScores:
    families.barred = {effect: frozenset(Cause(False, a) for a, b in barred if b == effect) for _, effect in barred}
    return families


def _listening(found: MarginalFit) -> set[int]:
    """The attributes whose equations would take the last hidden cause, among those that the screen offers it."""
    cause, order, families = (
        found.score.expansion.hidden[-1],
        found.estimate.order,
        FamilyScores.of(found.score, found.state, found.estimate),
    )
    offers = {each: families.base[each].shortlist(each, allowed_in(found.score, order, each))[0] for each in order}
    return {
        each for each in order if Cause(False, cause) in offers[each] and cause in families.under(order, each).causes
    }


def _improved(start: MarginalFit, barred: Edges, members: Collection[int]) -> MarginalFit | None:
    """With the members' equations selected again and fitted by stochastic EM; None if the cause is no longer shared.

    The draws are standardised, which speeds EM up (Liu, Rubin and Wu, 1998), and the later fits are averaged.
    """
    score, cause = start.score, start.score.expansion.hidden[-1]
    families = _without(FamilyScores.of(score, start.state, start.estimate), barred)
    fits = [families.structure(start.estimate.order, members)]
    if len(fits[0].effects_of(cause, score.expansion)) < 2:
        return None
    relations = {index for each in members for index in acting_on(fits[0], each)}
    for turn in range(1, thresholds.SHARED_STEPS + 1):
        values = impute_one(fits[-1], score.table, cause, turn)[0].coded[cause]
        values = values - score.total(values) / score.objects
        values = values / math.sqrt(score.total(values.square()) / score.objects)
        its = start.sample.scored(score.table.with_variable(cause, values))
        fits.append(refit(its, fits[-1], start.state.posterior, relations, members))
    for equations in zip(*(each.equations() for each in fits[len(fits) // 2 :]), strict=True):
        if equations[0] is not equations[-1]:
            _average_into_last(equations)
    return MarginalFit.of(start.sample, start.estimate, fits[-1])


def _average_into_last(equations: tuple[Equation, ...]) -> None:
    for tensors in zip(*([*each.mechanism.parameters(), each.spread, each.heights] for each in equations), strict=True):
        tensors[-1].copy_(torch.stack(tensors).mean(0))
    equations[-1].log_heights.copy_(equations[-1].heights.log())
