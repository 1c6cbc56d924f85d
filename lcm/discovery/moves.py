"""Changes to the set of relations. Each starts from a guessed posterior, and is kept if held-out likelihood rises."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, permutations
from typing import NamedTuple

import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.confounders import SharedFactor
from lcm.discovery.em import EMState, effects, inherited, is_acyclic, run_em
from lcm.discovery.families import allowed_in, replacement
from lcm.discovery.learner import Order
from lcm.discovery.parents import ParentSetSelector
from lcm.discovery.proposals import Proposals
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.constants import SIZES
from lcm.scm.equation import Equation
from lcm.scm.likelihood import Relation, Structure
from lcm.scm.noise import deepest_valley, gaussian_heights


class Candidate(NamedTuple):
    """A relation to be. It reserves the effects of its `equations` for its forest."""

    forest: int
    posterior: Tensor  # [P]
    equations: tuple[Equation, ...] = ()


class Move:
    """Relations to remove, and those to add in their place. `turning` marks a reversal."""

    def __init__(self, removed: Sequence[int], *added: Candidate, turning: bool = False) -> None:
        self.removed, self.added, self.turning = removed, added, turning


def grow(score: CrossValidatedScore, order: Order, state: EMState, tight: bool = False) -> Iterator[EMState]:
    """Add relations one at a time, each the better way round. Yields the state after every try.

    With `tight`, it stops at the first for which a cause that the whole scene shares might account.
    """
    tried: set[frozenset[int]] = set()
    while len(state.structure.relations) < thresholds.MOST_RELATIONS:
        proposals, failures = Proposals(score, state), 0
        shared = SharedFactor(score, state).gain if tight else -torch.inf
        for proposal in proposals.ranked():
            if (pair := frozenset((proposal.cause, proposal.effect))) in tried:
                continue
            found = attempt(
                score, order, state, Move((), Candidate(proposal.forest, proposals.posterior(proposal))), hopeful=True
            )
            if found and found.over(state, score).nats > shared:
                tried.add(pair)
                last = len(found.structure.relations) - 1
                for move in (reversal, _detachment):
                    found = better(score, order, found, move(score, found, last))
            if found and found.over(state, score).exceeds(max(thresholds.TIGHT * shared, 0)):
                tried.discard(pair)
                state = run_em(score, found.structure, found.posterior)
                yield state
                break
            yield state
            if (failures := failures + 1) == thresholds.PATIENCE or tight:
                return
        else:
            return


def revise(score: CrossValidatedScore, order: Order, state: EMState) -> Iterator[EMState]:
    """Drop, turn, merge, factor, detach and split relations until nothing helps. Yields the state after every try."""
    for _ in range(2 * thresholds.MOST_RELATIONS):
        for move in _revisions(score, state):
            if (found := better(score, order, state, move)) is not state:
                state = run_em(score, found.structure, found.posterior)
                yield state
                break
            yield state
        else:
            return


def attempt(
    score: CrossValidatedScore, order: Order, state: EMState, move: Move, hopeful: bool = False
) -> EMState | None:
    """The state after the move has settled, or None if an added relation ends with no edge.

    Rounds of choosing equations and of EM go on while they might yet beat `state`, or, if `hopeful`, while they help.
    """
    old = state.structure.relations
    kept = [index for index in range(len(old)) if index not in move.removed]
    released = {target for index in move.removed for target in effects(old[index])}
    blank = state.posterior.new_zeros(SIZES)
    relations = (
        *(old[index] for index in kept),
        *(Relation(each.forest, each.equations, blank) for each in move.added),
    )
    structure = replace(state.structure, relations=relations)
    probability = torch.cat([state.posterior[kept], *(each.posterior[None] for each in move.added)])
    if not move.added:
        return run_em(score, structure, probability, released=released)
    fresh, before = range(len(kept), len(relations)), -torch.inf
    for round_ in range(thresholds.MOVE_ROUNDS * (2 if move.turning else 1)):
        for index in fresh:
            released |= effects(structure.relations[index])
            structure = _reselected(score, order, structure, index, probability[index])
            if not inherited(score, structure.relations[index]):
                return None
        # Noise of any shape would let a new relation keep the unrelated pairs that it began with.
        found = run_em(score, structure, probability, only=fresh, released=released, normal=round_ == 0, new=True)
        structure, probability, released = found.structure, found.posterior, set()
        gain = found.over(state, score).nats
        rise, before = gain - before, gain
        if move.turning and abs(gain) < thresholds.CLOSE_REVERSAL * score.total(probability[len(kept) :]):
            probability = torch.stack([*probability[: len(kept)], *(_one_way(score, probability[i]) for i in fresh)])
        elif rise < score.penalty(score.objects) / 2 or (gain + 2 * rise < 0 and not hopeful):
            break
    return found if is_acyclic(score, structure) else None


def reversal(score: CrossValidatedScore, state: EMState, *indexes: int) -> Move:
    """The move that exchanges subject and object in the given relations."""
    turned = (
        Candidate(state.structure.relations[each].forest, score.table.pairs.turned(state.posterior[each]))
        for each in indexes
    )
    return Move(indexes, *turned, turning=True)


def better(score: CrossValidatedScore, order: Order, state: EMState, move: Move | None) -> EMState:
    """The state after the move if that gains more than its penalty, and otherwise `state` itself."""
    found = attempt(score, order, state, move) if move else None
    if found is None or move is None:
        return state
    gain = found.over(state, score)
    simpler = len(move.added) < len(move.removed)
    return found if (gain.nats > 0 if simpler else gain.exceeds(score.penalty(score.objects))) else state


def _reselected(
    score: CrossValidatedScore, order: Order, structure: Structure, index: int, probability: Tensor
) -> Structure:
    """The structure with one relation's equations selected afresh, for the attributes that no other forest acts on."""
    relation, rows = structure.relations[index], Rows.related(score.table, probability)
    # Many doubtful pairs say more than their summed weight suggests: scale to Kish's effective sample size.
    effective = score.total(rows.weight) / max(score.total(rows.weight.square()), 1e-9)
    # Compare under normal noise. While most pairs are unrelated, shifting them all would blur a sharp-edged density.
    selector = ParentSetSelector(score, replace(rows, weight=rows.weight * effective), structure.base, normal=True)
    taken = {target for other in structure.relations if other.forest != relation.forest for target in effects(other)}
    offers = []
    for base in (base for base in structure.base if base.target not in taken):
        allowed, log_prob = allowed_in(score, order, base.target), _as_normal(base).log_prob(score.table)
        if selector.is_promising(base.target, allowed, log_prob):
            offers.append(replacement(selector, base.target, allowed, log_prob))
    # An equation that does not read the parent sees each subject many times over, so it gains nothing by the scaling.
    equations = tuple(
        parents.fit.equation
        for parents, gain in filter(None, offers)
        if parents.fit.equation.reads(score.expansion, of_parent=True) or gain > 2 * effective**2 * score.threshold
    )
    relation = replace(relation, equations=equations)
    return replace(structure, relations=(*structure.relations[:index], relation, *structure.relations[index + 1 :]))


def _one_way(score: CrossValidatedScore, probability: Tensor) -> Tensor:
    """[P]: each pair moved towards its likelier direction. EM alone can rest for long on a mixture of both."""
    back = score.table.pairs.turned(probability)
    ahead, behind = probability**thresholds.SHARPENING, back**thresholds.SHARPENING
    return ((probability + back) * ahead / (ahead + behind + 1e-12)).clamp_max(1)


def _as_normal(equation: Equation) -> Equation:
    heights = gaussian_heights().to(equation.log_heights)
    return replace(equation, log_heights=heights.log().expand_as(equation.log_heights))


def _revisions(score: CrossValidatedScore, state: EMState) -> Iterator[Move | None]:
    relations, posterior = state.structure.relations, state.posterior
    indexes = range(len(relations))
    yield from (Move((index,)) for index in indexes)
    yield from (reversal(score, state, index) for index in indexes)
    if len(relations) > 1:
        yield reversal(score, state, *indexes)
    for one, other in combinations(indexes, 2):
        forest, edges = relations[one].forest, set(inherited(score, relations[one]))
        if effects(relations[one]) & effects(relations[other]):
            yield Move((one, other), Candidate(forest, posterior[one] + posterior[other]))
        if edges & {edge[::-1] for edge in inherited(score, relations[other])}:
            for ahead, back in ((one, other), (other, one)):
                yield Move(
                    (one, other), Candidate(forest, posterior[ahead] + score.table.pairs.turned(posterior[back]))
                )
    yield from (_factoring(score, state, whole, part) for whole, part in permutations(indexes, 2))
    for index in indexes:
        yield _detachment(score, state, index)
        for forest in sorted({each.forest for each in relations} - {relations[index].forest}):
            yield Move((index,), Candidate(forest, posterior[index]))
    if len(relations) < thresholds.MOST_RELATIONS:
        for index in indexes:
            for side in _sides(score, relations[index], posterior[index]):
                halves = (posterior[index] * side, posterior[index] * ~side)
                yield Move((index,), *(Candidate(relations[index].forest, half) for half in halves))


def _detachment(score: CrossValidatedScore, state: EMState, index: int) -> Move | None:
    """Give a relation a forest of its own, so that its subjects can have another parent too."""
    relations = state.structure.relations
    mates = [each for other, each in enumerate(relations) if other != index and each.forest == relations[index].forest]
    edges = inherited(score, relations[index])
    if not mates or any(effect in effects(mate) for _, effect in edges for mate in mates):
        return None
    return Move((index,), Candidate(1 + max(each.forest for each in relations), state.posterior[index]))


def _factoring(score: CrossValidatedScore, state: EMState, whole: int, part: int) -> Move | None:
    """Where one relation does all that another does and more, it may be two that happen to share a parent.

    Only edges from the parent count: in one forest, each of the two also takes on equations that mimic the other.
    """
    relations = state.structure.relations
    moved = [{effect for _, effect in inherited(score, each)} for each in relations]
    inner, outer = moved[part], moved[whole] - moved[part]
    pieces = [index for index, each in enumerate(moved) if each < moved[whole]]
    others = [each for index, each in enumerate(relations) if index not in (whole, *pieces)]
    if part not in pieces or any(effects(each) & inner for each in others):
        return None
    insiders = [index for index in pieces if len(moved[index] & inner) > len(moved[index] & outer)]
    outsiders = [index for index in pieces if index not in insiders]

    def factor(forest: int, members: list[int], targets: set[int]) -> Candidate:
        equations = tuple(each for each in relations[whole].equations if each.target in targets)
        return Candidate(forest, state.posterior[[whole, *members]].sum(0), equations)

    apart = 1 + max(each.forest for each in relations)
    return Move((whole, *pieces), factor(relations[whole].forest, outsiders, outer), factor(apart, insiders, inner))


def _sides(score: CrossValidatedScore, relation: Relation, probability: Tensor) -> Sequence[Tensor]:
    """Ways [P] to cut a relation in two, between its noise's modes, or by its direction, size or slope."""
    table, pairs = score.table, score.table.pairs
    mechanisms = [each.mechanism(table, pairs.subject, pairs.object) for each in relation.equations]
    quantiles = [
        each.quantile(mechanism, table.targets[each.target][pairs.subject])
        for each, mechanism in zip(relation.equations, mechanisms, strict=True)
    ]
    noise = torch.stack(quantiles) - 0.5
    covariance = score.comm.sum(((noise * probability) @ noise.T).double())
    axis = score.comm.broadcast(torch.linalg.eigh(covariance).eigenvectors[:, -1]).to(noise.dtype)
    centred = torch.stack(
        [each[0] - equation.spread[2] for each, equation in zip(mechanisms, relation.equations, strict=True)]
    )
    valleys = score.comm.broadcast(
        torch.stack([deepest_valley(each.heights[0]) for each in relation.equations])
    ).tolist()
    modes = [each > cut for each, (cut, depth) in zip(quantiles, valleys, strict=True) if depth > thresholds.VALLEY]
    return [*modes, axis @ noise > 0, noise.abs().mean(0) > 0.25, (noise * centred).sum(0) > 0]
