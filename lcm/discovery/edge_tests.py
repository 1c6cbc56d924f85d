"""The search's last word: the evidence for each edge, and whether its direction is decided."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from lcm.discovery.em import State, improve, inherited
from lcm.discovery.families import Families, Order
from lcm.discovery.moves import attempt, reversal
from lcm.discovery.ordering import Direction
from lcm.discovery.permutation import needs_its_parents
from lcm.discovery.score import CrossValidatedScore, Gain
from lcm.graph import Evidence
from lcm.scm.equation import Equation


@dataclass(frozen=True)
class Verdict:
    """An edge from a variable of the object itself, or, with `relation`, from an attribute of its parent."""

    cause: int
    effect: int
    relation: int | None
    evidence: Evidence
    oriented: bool
    required: bool = False


class Judgement(NamedTuple):
    state: State  # less any failed edge
    verdicts: tuple[Verdict, ...]
    turned: State | None  # a clearly better state, with one relation the other way round


def judge(
    score: CrossValidatedScore, order: Order, state: State, families: Families, turns: dict[tuple[int, int], Direction]
) -> Judgement:
    """`state` holds the equations that thorough `families` chose under `order`."""
    state, evidence = _test_relations(score, state, families)
    verdicts, turned = [], None
    for target in order:
        family, choices = families.under(order, target), families.choices(order, target)
        causes = {
            each
            for equation in state.structure.equations()
            if equation.target == target
            for each in equation.causes(score.expansion)
        }
        for cause in sorted(causes & family.causes - {score.expansion.label}):
            tests = [(choice.gains[cause].nats, chooser.price) for choice, chooser in choices if cause in choice.gains]
            turn = turns.get((cause, target), Direction(None, True))
            found = Evidence(
                gain=sum(gain for gain, _ in tests), threshold=min(p for _, p in tests), direction=turn.loss
            )
            verdicts.append(
                Verdict(cause, target, None, found, turn.decided, cause in score.constraints.required[target])
            )
    for index, edges in enumerate(evidence):
        reverse = attempt(score, order, state, reversal(score, state, index))
        lead = _lead(score, state, index, reverse)
        if reverse and reverse.over(state, score).exceeds(score.price(score.objects)):
            turned = reverse
        decided = lead is None or lead.nats > score.threshold + 3 * lead.error
        for (cause, effect), found in edges.items():
            found = found.model_copy(update={"direction": lead.nats if lead else None})
            verdicts.append(Verdict(cause, effect, index, found, decided))
    return Judgement(state, tuple(verdicts), turned)


def _lead(score: CrossValidatedScore, state: State, index: int, reverse: State | None) -> Gain | None:
    """A relation's gain over its `reverse`. None if that has no edge, or has turned back by itself."""
    forwards = state.posterior[index]
    if reverse is None or score.total(reverse.posterior[-1] * (score.table.pairs.turned(forwards) - forwards)) < 0:
        return None
    return score.gain(state.log_likelihood - reverse.log_likelihood)


def _test_relations(
    score: CrossValidatedScore, state: State, families: Families
) -> tuple[State, list[dict[tuple[int, int], Evidence]]]:
    """Test the edges that only a relation has with the posterior free to change, for the one they shaped flatters them.

    The relations that keep an edge from the parent come back in order of frequency.
    """
    expansion, price, evidence = score.expansion, score.price(score.objects), []
    width = len(expansion.variables)

    def causes(equation: Equation) -> frozenset[int]:
        return frozenset([*equation.causes(expansion), *(width + each for each in equation.causes(expansion, True))])

    for index, chooser in enumerate(families.related):
        found: dict[tuple[int, int], Evidence] = {}
        for place, first in enumerate(state.structure.relations[index].equations):
            effect = first.target
            usual = causes(state.structure.root(effect)) | score.constraints.required[effect] | {expansion.label}
            for cause in sorted(causes(first) - usual):
                relations = list(state.structure.relations)
                equations = list(relations[index].equations)
                equations[place] = chooser.choose(effect, causes(equations[place]) - {cause}).fit.equation
                relations[index] = replace(relations[index], equations=tuple(equations))
                fewer = replace(state.structure, relations=tuple(relations))
                without = improve(score, fewer, state.posterior, 4, only=[index])
                gain = score.gain(state.log_likelihood - without.log_likelihood)
                if gain.exceeds(price) and _holds_widely(score, state, without, index, place, chooser.price):
                    found[cause - width, effect] = Evidence(gain=gain.nats, threshold=price)
                else:
                    state = without
        edges = inherited(score, state.structure.relations[index]) if needs_its_parents(score, state, index) else []
        evidence.append({edge: found[edge] for edge in edges})
    kept = sorted((index for index, found in enumerate(evidence) if found), key=lambda i: -families.related[i].count)
    structure = replace(state.structure, relations=tuple(state.structure.relations[index] for index in kept))
    state = improve(score, structure, state.posterior[kept], 2, released=score.expansion.effects if evidence else ())
    return state, [evidence[index] for index in kept]


def _holds_widely(
    score: CrossValidatedScore, state: State, without: State, index: int, place: int, price: float
) -> bool:
    """Whether an edge also helps on the pairs that the relation has with or without it.

    Where a relation has no pairs of its own, its equations are free to bend and take over another's. An edge that
    serves only that bend gains likelihood, but is no cause.
    """
    if not inherited(score, without.structure.relations[index]):
        return True
    full, fewer = (score.terms(each.structure.relations[index].equations[place], True) for each in (state, without))
    return score.gain(state.posterior[index].minimum(without.posterior[index]) * (full - fewer)).exceeds(price)
