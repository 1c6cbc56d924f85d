"""Edge tests: the held-out evidence for each edge, and whether its direction is decided."""

from dataclasses import replace
from typing import NamedTuple

from lcm.discovery import thresholds
from lcm.discovery.confidence import confidence
from lcm.discovery.em import EMState, inherited, run_em
from lcm.discovery.families import FamilyScores
from lcm.discovery.learner import EdgeTest, Order
from lcm.discovery.moves import attempt, reversal
from lcm.discovery.ordering import Direction
from lcm.discovery.permutation import needs_its_parents
from lcm.discovery.score import CrossValidatedScore, Gain
from lcm.graph import Evidence
from lcm.scm.mechanism import Cause


class Tested(NamedTuple):
    state: EMState  # less any failed edge
    tests: tuple[EdgeTest, ...]
    turned: EMState | None  # a clearly better state, with one relation the other way round


def run_edge_tests(
    score: CrossValidatedScore,
    order: Order,
    state: EMState,
    families: FamilyScores,
    turns: dict[tuple[int, int], Direction],
) -> Tested:
    """`state` holds the equations that final `families` selected under `order`."""
    state, evidence = _test_relations(score, state, families)
    tests, turned = [], None
    for target in order:
        family, parent_sets = families.under(order, target), families.parent_sets(order, target)
        equations = [each for each in state.structure.equations() if each.target == target]
        read = {cause for each in equations for cause in each.reads(score.expansion)}
        for variable in sorted(read & family.causes - {score.expansion.label}):
            cause, turn = Cause(False, variable), turns.get((variable, target), Direction(None, 1.0))
            parts = [
                (each.gains[cause].nats, selector.penalty) for each, selector in parent_sets if cause in each.gains
            ]
            gains, penalties = zip(*parts, strict=True)
            found = Evidence(gain=sum(gains), threshold=min(penalties), direction=turn.loss)
            test = _with_confidence(variable, target, None, found, families.lack_of_fit(family), turn.confidence)
            required = cause in score.constraints.required[target]
            tests.append(replace(test, required=True, confidence=1.0) if required else test)
    for index, edges in enumerate(evidence):
        reverse = attempt(score, order, state, reversal(score, state, index))
        lead, way = _lead(score, state, index, reverse), 1.0
        if reverse and reverse.over(state, score).exceeds(score.penalty(score.objects)):
            turned = reverse
        if lead is not None:
            way = confidence(lead.nats, max(score.threshold, lead.chance) + thresholds.DECISIVE_ERRORS * lead.error)
        for edge, found in edges.items():
            found = found.model_copy(update={"direction": lead.nats if lead else None})
            tests.append(
                _with_confidence(*edge, index, found, families.lack_of_fit(families.under(order, edge[1])), way)
            )
    return Tested(state, tuple(tests), turned)


def _with_confidence(
    cause: int, effect: int, relation: int | None, found: Evidence, misfit: float, way: float
) -> EdgeTest:
    """`way` is the confidence in the direction.

    A false edge can gain as much as the effect's equation misfits by, so one that gains no more, and can be turned,
    is undecided.
    """
    sure = round(confidence(found.gain, found.threshold + misfit) * way, 3)
    oriented = found.direction is None or (way >= thresholds.DECIDED and found.gain > misfit)
    return EdgeTest(cause, effect, relation, found, oriented, confidence=sure)


def _lead(score: CrossValidatedScore, state: EMState, index: int, reverse: EMState | None) -> Gain | None:
    """A relation's gain over its `reverse`. None if that has no edge, or has turned back by itself."""
    forwards = state.posterior[index]
    if reverse is None or score.total(reverse.posterior[-1] * (score.table.pairs.turned(forwards) - forwards)) < 0:
        return None
    return score.gain(state.log_likelihood - reverse.log_likelihood)


def _test_relations(
    score: CrossValidatedScore, state: EMState, families: FamilyScores
) -> tuple[EMState, list[dict[tuple[int, int], Evidence]]]:
    """Test the edges that only a relation has with the posterior free to change, for the one they shaped flatters them.

    The relations that keep an edge from the parent come back in order of frequency.
    """
    expansion, penalty, evidence = score.expansion, score.penalty(score.objects), []
    for index, selector in enumerate(families.related):
        found: dict[tuple[Cause, int], Evidence] = {}
        for place, first in enumerate(state.structure.relations[index].equations):
            effect = first.target
            base = {*state.structure.base_of(effect).mechanism.causes(expansion), *score.constraints.required[effect]}
            for cause in sorted(first.mechanism.causes(expansion) - base - {Cause(False, expansion.label)}):
                relations = list(state.structure.relations)
                equations = list(relations[index].equations)
                others = equations[place].mechanism.causes(expansion) - {cause}
                equations[place] = selector.select(effect, others).fit.equation
                relations[index] = replace(relations[index], equations=tuple(equations))
                fewer = replace(state.structure, relations=tuple(relations))
                without = run_em(score, fewer, state.posterior, only=[index])
                gain = score.gain(state.log_likelihood - without.log_likelihood)
                if gain.exceeds(penalty) and _holds_widely(score, state, without, index, place, selector.penalty):
                    found[cause, effect] = Evidence(gain=gain.nats, threshold=penalty)
                else:
                    state = without
        edges = inherited(score, state.structure.relations[index]) if needs_its_parents(score, state, index) else []
        evidence.append({(cause, effect): found[Cause(True, cause), effect] for cause, effect in edges})
    kept = sorted((index for index, found in enumerate(evidence) if found), key=lambda i: -families.related[i].count)
    structure = replace(state.structure, relations=tuple(state.structure.relations[index] for index in kept))
    released = score.expansion.effects if evidence else ()
    state = run_em(score, structure, state.posterior[kept], thresholds.FINAL_STEPS, released=released)
    return state, [evidence[index] for index in kept]


def _holds_widely(
    score: CrossValidatedScore, state: EMState, without: EMState, index: int, place: int, penalty: float
) -> bool:
    """Whether an edge also helps on the pairs that the relation has with or without it.

    Where a relation has no pairs of its own, its equations are free to bend and take over another's. An edge that
    serves only that bend gains likelihood, but is no cause.
    """
    if not inherited(score, without.structure.relations[index]):
        return True
    full, fewer = (score.terms(each.structure.relations[index].equations[place], True) for each in (state, without))
    shared = state.posterior[index].minimum(without.posterior[index])
    return score.gain(shared * (full - fewer), score.table.scene[score.table.pairs.subject]).exceeds(penalty)
