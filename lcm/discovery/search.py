"""The plan of the greedy search: first widely on part of the sample, then carefully on all of it."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from lcm.discovery import thresholds
from lcm.discovery.confounders import SharedFactor
from lcm.discovery.edge_tests import run_edge_tests
from lcm.discovery.em import EMState, is_acyclic, run_em
from lcm.discovery.families import FamilyScores, allowed_in
from lcm.discovery.learner import Estimate, Step, Work
from lcm.discovery.marginal import MarginalFit
from lcm.discovery.moves import Move, better, grow, revise
from lcm.discovery.ordering import best_order, directions
from lcm.discovery.permutation import bar_proxies
from lcm.discovery.sample import Sample
from lcm.discovery.score import CrossValidatedScore
from lcm.discovery.shared_noise import confound_within_objects
from lcm.scm.likelihood import Structure

_FIRST = ("order", "inherit", "order", "tighten", "order", "confound", "confound")
_ROUND = ("grow", "order", "deconfound", "revise", "order")
_LAST = ("widen", "grow", "order", "extend", "deconfound", "test", "share", "test")
PLAN = (*_FIRST, *_ROUND, "challenge", *_ROUND * (thresholds.SEARCH_ROUNDS - 1), *_LAST)
"""Tight relations come first, then hidden causes, loose relations and misfit, since each could pass for a later one."""
_BETWEEN_OBJECTS = ("inherit", "tighten", "confound", "grow", "revise", "deconfound", "challenge")
_MOVES: dict[str, Callable[..., Iterator[EMState]]] = {
    "tighten": partial(grow, tight=True),
    "grow": grow,
    "revise": revise,
}

Outcome = Generator[Step | None, None, tuple[Estimate, CrossValidatedScore, EMState]]


@dataclass(eq=False)
class GreedySearch:
    """Order search within objects, and structural EM (Friedman, 1998) over relations and hidden causes."""

    estimate: Estimate
    whole: Sample
    inherited: Move | None  # an earlier model's relations on the explored part, which are tried before any other

    def steps(self) -> Iterator[Step]:
        pauses = 0
        for step in self._phases():
            pauses = 0 if step else pauses + 1
            if step or pauses % thresholds.PAUSES_PER_STEP == 0:
                yield step or Step(self.estimate.phase, len(PLAN))

    def _phases(self) -> Iterator[Step | None]:
        part = self.whole.first(thresholds.EXPLORED_OBJECTS)
        while (start := self.estimate).phase < len(PLAN):
            phase, sample = PLAN[start.phase], part if start.phase < PLAN.index("widen") else self.whole
            if phase == "share" and self.whole.expansion.regime is None:
                sample = part
            if phase in start.settled or self._is_idle(phase, sample):
                self.estimate = replace(start, phase=start.phase + 1)
                continue
            score, first = _resumed(sample, start)
            state, found = first, start
            if phase in _MOVES:
                for state in _MOVES[phase](score, start.order, first):
                    yield self._step(score, state)
            elif phase == "inherit":
                state = better(score, start.order, first, self.inherited)
            elif phase == "order":
                found, state = yield from _reordered(score, first, start)
            elif phase == "extend":
                found = replace(
                    start, flexible=_misfits(*_resumed(self.whole.first(thresholds.FLEXIBLE_OBJECTS), start), start)
                )
            elif phase == "confound":
                found, score, state = yield from self._confounded(sample, score, first)
            elif phase == "share":
                for best in confound_within_objects(MarginalFit.of(sample, start, first.structure)):
                    found = best.estimate
                    score, state = (score, first) if found.hidden == start.hidden else (best.score, best.state)
                    yield self._step(score, state)
            elif phase == "deconfound":
                score, state = self._deconfounded(sample)
            elif phase == "challenge":
                found, score, state = yield from self._challenged(sample, score, first)
            elif phase == "widen":
                steps = thresholds.EM_STEPS if first.structure.relations else 1
                state = run_em(score, first.structure, first.posterior, steps, released=start.order)
            else:
                found, score, state = yield from self._tested(score, first)
            changed = state is not first
            if phase == "order":  # On real data some faint edge always changes, which is no reason to start again.
                changed = score.total(state.log_likelihood - first.log_likelihood) > thresholds.MISFIT * score.objects
            settled = frozenset() if changed or found.flexible != start.flexible else start.settled
            settled |= {phase} if found.hidden == start.hidden else set()
            self.estimate = replace(found, structure=state.structure, phase=start.phase + 1, settled=settled)
            yield self._step(score, state)

    def _is_idle(self, phase: str, sample: Sample) -> bool:
        estimate = self.estimate
        if phase == "challenge":
            expansion = sample.score(estimate.hidden).expansion
            return not any(estimate.structure.effects_of(each, expansion) for each in expansion.hidden)
        if phase in ("tighten", "confound", "share") and _has_many_gaps(sample.score()):
            return True
        if phase in _BETWEEN_OBJECTS:
            related = sample.constraints.relations and sample.score().pairs and estimate.order
            return not related or (
                phase == "deconfound" and not (estimate.hidden and (estimate.structure.relations or estimate.flexible))
            )
        if phase == "extend":  # The part that networks can afford has too little of each regime.
            return sample.expansion.regime is not None
        return phase == "widen" and sample is sample.first(thresholds.EXPLORED_OBJECTS)

    def _confounded(self, sample: Sample, score: CrossValidatedScore, state: EMState) -> Outcome:
        """With one hidden cause more, if that fits better."""
        start = self.estimate
        if not (factor := SharedFactor(score, state)).promising:
            return start, score, state
        rival = replace(start, hidden=(*start.hidden, "scene"))
        its = sample.with_hidden(score.table, "scene", [factor.draw()[score.table.scene]])
        found = replace(state, structure=state.structure.moved(score.expansion, its.expansion))
        before = MarginalFit.of(sample, start, start.structure).marginal
        for _ in range(thresholds.HIDDEN_ROUNDS):
            rival, found = yield from _reordered(its, found, rival)
            for _ in range(thresholds.IMPUTATIONS):
                its, surprise = sample.imputed(found.structure, rival.hidden)
                found = run_em(its, found.structure, found.posterior, 1, released=rival.order)
            yield self._step(its, found)
            if not its.gain(found.log_likelihood - surprise.sum(0) - before).exceeds(score.penalty(score.objects)):
                return start, score, state
        return rival, its, found

    def _deconfounded(self, sample: Sample) -> tuple[CrossValidatedScore, EMState]:
        """Without the effects of each hidden cause that relations or extensions have made needless."""
        start = self.estimate
        score, surprises = sample.imputed(start.structure, start.hidden)
        state = EMState.of(score, start.structure)
        if start.flexible:
            state = _adopt(score, state, FamilyScores.of(score, state, start).structure(start.order))
        for variable, surprise in zip(score.expansion.hidden, surprises, strict=True):
            its = sample.scored(score.table.with_variable(variable, torch.zeros_like(score.table.coded[0])))
            without = _adopt(its, state, FamilyScores.of(its, state, start).structure(start.order))
            gain = score.gain(state.log_likelihood - surprise - without.log_likelihood)
            if not gain.exceeds(score.penalty(score.objects)):
                score, state = its, without
        return score, state

    def _challenged(self, sample: Sample, score: CrossValidatedScore, state: EMState) -> Outcome:
        """With relations alone, if they fit better. Beside a hidden cause that stands in for them, none is found."""
        start, its = self.estimate, sample.score(self.estimate.hidden)
        before = replace(state, log_likelihood=MarginalFit.of(sample, start, start.structure).marginal)
        rival, found = yield from _reordered(its, EMState.of(its, Structure(())), start)
        for moves in (grow, revise):
            for found in moves(its, rival.order, found):  # noqa: B020
                yield self._step(its, found)
            rival, found = yield from _reordered(its, found, rival)
            gain = _between_objects(its, found).over(before, its)
            if -gain.nats > thresholds.DECISIVE_ERRORS * gain.error + thresholds.MISFIT * its.objects:
                break
        return (rival, its, found) if gain.nats > 0 else (start, score, state)

    def _tested(self, score: CrossValidatedScore, state: EMState) -> Outcome:
        """The last order, with every edge tested."""
        found, few = self.estimate, self.whole.first(thresholds.FLEXIBLE_OBJECTS)
        explored = _resumed(few, found) if found.flexible and few is not self.whole else (score, state)
        for again in (False, True):  # Only now may a weak relation turn out to be backwards.
            families = FamilyScores.of(*explored, found)
            order = yield from best_order(families, found.order)
            found = replace(found, order=order)
            yield self._step(score, state)
            final = (families if families.score is score else FamilyScores.of(score, state, found)).final()
            yield from final.selected(order)
            bar_proxies(final, order)
            state = _adopt(score, state, final.structure(order))
            yield self._step(score, state)
            turns = yield from directions(families, order)
            turns |= yield from directions(final, order, turns)
            state, tests, turned = run_edge_tests(score, order, state, final, turns)
            found = replace(found, tests=tests)
            if turned is None or again:
                break
            explored = (score, state := turned)
        return found, score, state

    def _step(self, score: CrossValidatedScore, state: EMState) -> Step:
        nll = -score.total(state.log_likelihood) / max(score.objects, 1)
        return Step(self.estimate.phase, len(PLAN), {"nll": nll, "relations": float(len(state.structure.relations))})


def _resumed(sample: Sample, estimate: Estimate) -> tuple[CrossValidatedScore, EMState]:
    score, _ = sample.imputed(estimate.structure, estimate.hidden)
    return score, EMState.of(score, estimate.structure)


def _has_many_gaps(score: CrossValidatedScore) -> bool:
    """An equation with a missing cause says nothing of a hidden one, which then cannot be weighed against an edge."""
    effects = list(score.expansion.effects)
    return score.total(~score.table.usable[effects].all(0)) > thresholds.MOST_INCOMPLETE * score.objects


def _reordered(score: CrossValidatedScore, state: EMState, estimate: Estimate) -> Work[tuple[Estimate, EMState]]:
    order = yield from best_order(families := FamilyScores.of(score, state, estimate), estimate.order)
    return replace(estimate, order=order), _adopt(score, state, families.structure(order))


def _between_objects(score: CrossValidatedScore, state: EMState) -> EMState:
    """Without the relations' equations that read no parent. As a mixture, they make up for misfit within an object."""
    relations = tuple(
        replace(each, equations=tuple(one for one in each.equations if one.reads(score.expansion, of_parent=True)))
        for each in state.structure.relations
    )
    structure = replace(state.structure, relations=relations)
    return run_em(score, structure, state.posterior, thresholds.ADOPTION_STEPS, released=score.expansion.effects)


def _misfits(score: CrossValidatedScore, state: EMState, estimate: Estimate) -> bool:
    """Whether an extension clearly improves on the spline of some attribute."""
    plain, extended = (FamilyScores.of(score, state, replace(estimate, flexible=each)) for each in (False, True))
    for target in estimate.order:
        allowed = allowed_in(score, estimate.order, target)
        before, after = (each.base[target].select(target, allowed).fit.log_prob for each in (plain, extended))
        if plain.base[target].gain(after - before).exceeds(max(thresholds.MISFIT * score.objects, score.threshold)):
            return True
    return False


def _adopt(score: CrossValidatedScore, state: EMState, structure: Structure) -> EMState:
    if not is_acyclic(score, structure):  # One forest cannot close a cycle.
        structure = replace(structure, relations=tuple(replace(each, forest=0) for each in structure.relations))
    return run_em(score, structure, state.posterior, thresholds.ADOPTION_STEPS if structure.relations else 1)
