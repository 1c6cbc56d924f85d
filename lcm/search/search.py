"""The plan of the search: first widely on part of the sample, then carefully on all of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lcm.search.court import Court
from lcm.search.families import Families, Order
from lcm.search.moves import Move, better, grow, revise
from lcm.search.ordering import best_order, directions
from lcm.search.placebo import bar_proxies
from lcm.search.state import State, improve, is_sound
from lcm.search.verdicts import Judgement, Verdict, judge
from lcm.structure.prior import Structure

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
    part: Court, whole: Court, position: Position, inherited: Move | None
) -> Iterator[tuple[Position, Court, State]]:
    """Yields the position to resume from, and the best state so far with its court, after every move.

    `inherited` holds an earlier model's relations on `part`, to be tried before any other.
    """
    while not position.finished:
        phase, court = PLAN[position.phase], part if position.phase < _WIDE else whole
        idle = phase in ("inherit", "grow", "revise") and not (court.rules.relations and court.pairs)
        if idle or phase not in position.unsettled:
            position = replace(position, phase=position.phase + 1)
            continue
        order, verdicts = position.order, position.verdicts
        first = state = State.of(court, position.structure)
        if phase in ("grow", "revise"):
            for state in (grow if phase == "grow" else revise)(court, order, first):
                yield position, court, state
            changed = state is not first
        elif phase == "inherit":
            state = better(court, order, first, inherited)
            changed = state is not first
        elif phase == "widen":
            state = improve(
                court, first.structure, first.posterior, 4 if first.structure.relations else 1, released=order
            )
            changed = whole is not part
        elif phase == "order":
            families = Families(court, first, order)
            order = best_order(families, order)
            state = _adopt(court, first, families.structure(order))
            changed = _edges(court, state) != _edges(court, first)
        else:
            order, (state, verdicts, turned) = _judged(court, first, order)
            if turned:  # Only the whole sample may show that a weak relation is backwards.
                order, (state, verdicts, _) = _judged(court, turned, order)
            changed = False
        unsettled = (frozenset(PLAN) if changed else position.unsettled) - {phase}
        position = Position(order, state.structure, position.phase + 1, unsettled, verdicts)
        yield position, court, state


def _judged(court: Court, state: State, order: Order) -> tuple[Order, Judgement]:
    families = Families(court, state, order)
    order = best_order(families, order)
    thorough = Families(court, state, order, thorough=True)
    bar_proxies(thorough, order)
    state = _adopt(court, state, thorough.structure(order))
    return order, judge(court, order, state, thorough, directions(families, order))


def _adopt(court: Court, state: State, structure: Structure) -> State:
    if not is_sound(court, structure):  # one forest is always sound
        structure = replace(structure, relations=tuple(replace(each, forest=0) for each in structure.relations))
    return improve(court, structure, state.posterior, 3 if structure.relations else 1)


def _edges(court: Court, state: State) -> list[tuple[int, list[int], list[int]]]:
    equations = state.structure.equations()
    return [(each.target, each.causes(court.coding), each.causes(court.coding, of_parent=True)) for each in equations]
