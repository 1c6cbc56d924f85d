"""The plan of the greedy search: first widely on part of the sample, then carefully on all of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lcm.discovery import thresholds
from lcm.discovery.edge_tests import Tested, run_edge_tests
from lcm.discovery.em import EMState, is_acyclic, run_em
from lcm.discovery.families import FamilyScores
from lcm.discovery.learner import Estimate, Order, Step
from lcm.discovery.moves import Move, better, grow, revise
from lcm.discovery.ordering import best_order, directions
from lcm.discovery.parents import Causes
from lcm.discovery.permutation import bar_proxies
from lcm.discovery.score import CrossValidatedScore
from lcm.scm.likelihood import Structure
from lcm.scm.mechanism import Cause

_ROUND = ("grow", "order", "revise", "order")
PLAN = ("order", "inherit", "order", *_ROUND * thresholds.SEARCH_ROUNDS, "widen", "grow", "order", "test")


@dataclass(eq=False)
class GreedySearch:
    """Order search within objects, and structural EM (Friedman, 1998) over the relations between them."""

    estimate: Estimate
    part: CrossValidatedScore
    whole: CrossValidatedScore
    inherited: Move | None  # an earlier model's relations on `part`, which are tried before any other

    def steps(self) -> Iterator[Step]:
        while (start := self.estimate).phase < len(PLAN):
            phase, score = PLAN[start.phase], self.part if start.phase < PLAN.index("widen") else self.whole
            idle = phase in ("inherit", "grow", "revise") and not (score.constraints.relations and score.pairs)
            if idle or phase in start.settled:
                self.estimate = replace(start, phase=start.phase + 1)
                continue
            order, tests = start.order, start.tests
            first = state = EMState.of(score, start.structure)
            if phase in ("grow", "revise"):
                for state in (grow if phase == "grow" else revise)(score, order, first):
                    yield self._step(score, state)
                changed = state is not first
            elif phase == "inherit":
                state = better(score, order, first, self.inherited)
                changed = state is not first
            elif phase == "widen":
                steps = thresholds.EM_STEPS if first.structure.relations else 1
                state = run_em(score, first.structure, first.posterior, steps, released=order)
                changed = self.whole is not self.part
            elif phase == "order":
                families = FamilyScores(score, first, order)
                order = best_order(families, order)
                state = _adopt(score, first, families.structure(order))
                changed = _edges(score, state) != _edges(score, first)
            else:
                flexible = _flexible(self.part, order, start)
                if flexible:  # Networks cost too much for the whole sample, and the part shows any edge of `min_gain`.
                    score, first = self.part, EMState.of(self.part, start.structure)
                order, (state, tests, turned) = _tested(score, first, order, flexible)
                if turned:  # Only the whole sample may show that a weak relation is backwards.
                    order, (state, tests, _) = _tested(score, turned, order, flexible)
                changed = False
            settled = (frozenset() if changed else start.settled) | {phase}
            self.estimate = Estimate(order, state.structure, start.phase + 1, settled, tests, start.proposed)
            yield self._step(score, state)

    def _step(self, score: CrossValidatedScore, state: EMState) -> Step:
        nll = -score.total(state.log_likelihood) / max(score.objects, 1)
        return Step(self.estimate.phase, len(PLAN), {"nll": nll, "relations": float(len(state.structure.relations))})


def _flexible(score: CrossValidatedScore, order: Order, estimate: Estimate) -> dict[int, Causes]:
    """The gradient learner's neighbours of each attribute, if extensions show that some spline misfits; else nothing."""
    joined = {*estimate.proposed, *(edge[::-1] for edge in estimate.proposed)}
    flexible = {each: frozenset(Cause(False, cause) for cause, effect in joined if effect == each) for each in order}
    state = EMState.of(score, estimate.structure)
    plain, extended = (FamilyScores(score, state, order, each) for each in (None, flexible))
    for target in order:
        before, after = (each.under(order, target).base for each in (plain, extended))
        selector = plain.base[target]
        if selector.gain(after.fit.log_prob - before.fit.log_prob).exceeds(thresholds.MISFIT * score.objects):
            return flexible
    return {}


def _tested(
    score: CrossValidatedScore, state: EMState, order: Order, flexible: dict[int, Causes]
) -> tuple[Order, Tested]:
    families = FamilyScores(score, state, order, flexible)
    order, final = best_order(families, order), families.final()
    bar_proxies(final, order)
    state = _adopt(score, state, final.structure(order))
    return order, run_edge_tests(score, order, state, final, directions(families, order))


def _adopt(score: CrossValidatedScore, state: EMState, structure: Structure) -> EMState:
    if not is_acyclic(score, structure):  # One forest cannot close a cycle.
        structure = replace(structure, relations=tuple(replace(each, forest=0) for each in structure.relations))
    return run_em(score, structure, state.posterior, thresholds.ADOPTION_STEPS if structure.relations else 1)


def _edges(score: CrossValidatedScore, state: EMState) -> list[object]:
    return [(each.target, each.mechanism.causes(score.expansion)) for each in state.structure.equations()]
