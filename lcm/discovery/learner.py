"""What training asks of a method of graph discovery."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

from lcm.graph import Evidence, Level
from lcm.scm.likelihood import Structure

Order = tuple[int, ...]
"""The attributes that vary, causes before effects."""

type Work[T] = Generator[None, None, T]
"""A long computation of a T. It pauses after each attribute or edge, so that progress can be shown."""


@dataclass(frozen=True)
class EdgeTest:
    """An edge that passed its test: from a variable of the object itself or, with `relation`, of its parent."""

    cause: int
    effect: int
    relation: int | None
    evidence: Evidence
    oriented: bool
    required: bool = False
    confidence: float | None = None


@dataclass(frozen=True, eq=False)
class Estimate:
    """What one learner hands to the next, and all that it needs to resume."""

    order: Order
    structure: Structure = Structure(())  # noqa: RUF009
    phase: int = 0  # the next of the search's plan
    settled: frozenset[str] = frozenset()  # the phases that have run on the present graph
    tests: tuple[EdgeTest, ...] = ()
    flexible: bool = False  # whether splines misfit, so that mechanisms may be extended
    hidden: tuple[Level, ...] = ()  # what shares each hidden cause
    in_doubt: tuple[tuple[int, int], ...] = ()  # edges whose place a hidden cause takes as well, as (cause, effect)
    proposed: tuple[tuple[int, int], ...] = ()  # the gradient learner's edges, as (cause, effect)

    @property
    def edges(self) -> tuple[EdgeTest, ...]:
        """The `tests`, with those undecided that are as likely to be a hidden cause."""
        doubted = {frozenset(edge) for edge in self.in_doubt}
        return tuple(
            replace(each, oriented=False, confidence=round((each.confidence or 1) / 2, 3))
            if each.relation is None and not each.required and {each.cause, each.effect} in doubted
            else each
            for each in self.tests
        )


@dataclass(frozen=True)
class Step:
    """A point at which training may be logged, stored or stopped."""

    done: int
    total: int
    terms: dict[str, float] = field(default_factory=dict)  # empty on steps that do not log
    waited: float = 0.0  # seconds spent waiting for data


class Learner(Protocol):
    """Every worker runs one on its own share of the sample, in lockstep with the others."""

    @property
    def estimate(self) -> Estimate:
        """The best so far."""

    def steps(self) -> Iterator[Step]:
        """Improve the estimate."""
