"""The plan of the search: first widely on part of the sample, then carefully on all of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lcm.discovery.edge_tests import Judgement, Verdict, judge
from lcm.discovery.em import State, improve, is_sound
from lcm.discovery.families import Families, Order
from lcm.discovery.moves import Move, better, grow, revise
from lcm.discovery.ordering import best_order, directions
from lcm.discovery.permutation import bar_proxies
from lcm.discovery.score import CrossValidatedScore
from lcm.scm.likelihood import Structure

ROUNDS = 3
PLAN = ("order", "inherit", "order", *("grow", "order", "revise", "order") * ROUNDS, "widen", "grow", "order", "judge")
_WIDE = PLAN.index("widen")


@dataclass(frozen=True, eq=False)
class Position:
    """All that a search needs to go on: `phase` of the plan is the next to run."""

    order: Order
    structure: Structure = Structure(())  # noqa: RUF009
    phase: int = 0
    unsettled: frozenset[str] = frozenset(PLAN)  # the phases that have not yet run on the present graph
    verdicts: tuple[Verdict, ...] = ()

    @property
    def finished(self) -> bool:
        return self.phase == len(PLAN)


def search(
    part: CrossValidatedScore, whole: CrossValidatedScore, position: Position, inherited: Move | None
) -> Iterator[tuple[Position, CrossValidatedScore, State]]:
    """Yields the position to resume from, and the best state so far with its score, after every move.

    `inherited` holds an earlier model's relations on `part`, to be tried before any other.
    """
    while not position.finished:
        phase, score = PLAN[position.phase], part if position.phase < _WIDE else whole
        idle = phase in ("inherit", "grow", "revise") and not (score.constraints.relations and score.pairs)
        if idle or phase not in position.unsettled:
            position = replace(position, phase=position.phase + 1)
            continue
        order, verdicts = position.order, position.verdicts
        first = state = State.of(score, position.structure)
        if phase in ("grow", "revise"):
            for state in (grow if phase == "grow" else revise)(score, order, first):
                yield position, score, state
            changed = state is not first
        elif phase == "inherit":
            state = better(score, order, first, inherited)
            changed = state is not first
        elif phase == "widen":
            state = improve(
                score, first.structure, first.posterior, 4 if first.structure.relations else 1, released=order
            )
            changed = whole is not part
        elif phase == "order":
            families = Families(score, first, order)
            order = best_order(families, order)
            state = _adopt(score, first, families.structure(order))
            changed = _edges(score, state) != _edges(score, first)
        else:
            order, (state, verdicts, turned) = _judged(score, first, order)
            if turned:  # Only the whole sample may show that a weak relation is backwards.
                order, (state, verdicts, _) = _judged(score, turned, order)
            changed = False
        unsettled = (frozenset(PLAN) if changed else position.unsettled) - {phase}
        position = Position(order, state.structure, position.phase + 1, unsettled, verdicts)
        yield position, score, state


def _judged(score: CrossValidatedScore, state: State, order: Order) -> tuple[Order, Judgement]:
    families = Families(score, state, order)
    order = best_order(families, order)
    thorough = Families(score, state, order, thorough=True)
    bar_proxies(thorough, order)
    state = _adopt(score, state, thorough.structure(order))
    return order, judge(score, order, state, thorough, directions(families, order))


def _adopt(score: CrossValidatedScore, state: State, structure: Structure) -> State:
    if not is_sound(score, structure):  # one forest is always sound
        structure = replace(structure, relations=tuple(replace(each, forest=0) for each in structure.relations))
    return improve(score, structure, state.posterior, 3 if structure.relations else 1)


def _edges(score: CrossValidatedScore, state: State) -> list[tuple[int, list[int], list[int]]]:
    equations = state.structure.equations()
    return [
        (each.target, each.causes(score.expansion), each.causes(score.expansion, of_parent=True)) for each in equations
    ]
