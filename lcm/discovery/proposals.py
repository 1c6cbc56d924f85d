"""First guesses at a relation: pairs in which one object's noise depends on an attribute of the other."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lcm.discovery.em import EMState, acting_on, unrelated
from lcm.discovery.score import CrossValidatedScore
from lcm.discovery.thresholds import COARSE_BINS, NOTABLE, PROPOSAL_BINS
from lcm.scm.mechanism import Cause


@dataclass(frozen=True)
class Proposal:
    cause: int
    effect: int
    forest: int
    z_score: float


class Proposals:
    """Tables of an unexplained object's noise quantile against each attribute of the others in its scene."""

    def __init__(self, score: CrossValidatedScore, state: EMState) -> None:
        table, pairs, self.effects = score.table, score.table.pairs, score.expansion.effects
        self.score = score
        size = len(self.effects)
        base, variables = state.structure.base, score.expansion.variables
        self.noise = _bins([each.quantile(each.mechanism(table), table.targets[each.target]) for each in base])
        self.value = _bins([variables[each].rank(table.filled[each]) for each in self.effects])
        known = [~score.terms(each, False).isnan() for each in base]
        relations = state.structure.relations
        # A new relation joins the forest that acts on its effect, or else the first. Its subjects are roots there.
        self.forests = [
            relations[(*acting_on(state.structure, each), 0)[0]].forest if relations else 0 for each in self.effects
        ]
        members = [[index for index, each in enumerate(relations) if each.forest == forest] for forest in self.forests]
        free = [unrelated(score, state.posterior, each).weight for each in members]
        self.free = torch.stack(free) * torch.stack(known)
        related = state.posterior.sum(0)
        self.open = (1 - related - pairs.turned(related)).clamp_min(0) * pairs.distinct
        noise = self.free.new_zeros(size, PROPOSAL_BINS, len(table)).scatter(1, self.noise[:, None], self.free[:, None])
        others = [
            (pairs.subject * PROPOSAL_BINS + value[pairs.object])
            .bincount(self.open * table.seen[each][pairs.object], len(table) * PROPOSAL_BINS)
            .view(-1, PROPOSAL_BINS)
            for each, value in zip(self.effects, self.value, strict=True)
        ]
        counts = score.comm.sum((noise.flatten(0, 1) @ torch.cat(others, dim=1).to(noise.dtype)).double())
        self.counts = counts.view(size, PROPOSAL_BINS, size, PROPOSAL_BINS).transpose(
            1, 2
        )  # [effect, cause, noise bin, value bin]
        self.covariance = _covariance(score, torch.stack(others))

    def ranked(self) -> list[Proposal]:
        scores = (_z_score(self.counts, self.covariance), _z_score(_coarse(self.counts), _coarse(self.covariance)))
        z_score = self.score.comm.broadcast(torch.maximum(*scores)).tolist()
        proposals = [
            Proposal(cause, effect, forest, value)
            for effect, forest, row in zip(self.effects, self.forests, z_score, strict=True)
            for cause, value in zip(self.effects, row, strict=True)
            if value > NOTABLE and Cause(True, cause) in self.score.constraints.allowed[effect]
        ]
        return sorted(proposals, key=lambda proposal: -proposal.z_score)

    def posterior(self, proposal: Proposal) -> Tensor:
        """[P]: the share of each pair's cell that independence does not account for."""
        effect, cause, pairs = (
            self.effects.index(proposal.effect),
            self.effects.index(proposal.cause),
            self.score.table.pairs,
        )
        counts = self.counts[effect, cause]
        expected = _independent(counts)
        excess = ((counts - expected - expected.sqrt()) / counts.clamp_min(1)).clamp_min(0).to(self.open.dtype)
        share = excess[self.noise[effect][pairs.subject], self.value[cause][pairs.object]]
        return share * self.open * self.free[effect][pairs.subject]


def _bins(quantiles: list[Tensor]) -> Tensor:
    return (torch.stack(quantiles) * PROPOSAL_BINS).long().clamp(0, PROPOSAL_BINS - 1)


def _independent(counts: Tensor) -> Tensor:
    return counts.sum(-1, keepdim=True) * counts.sum(-2, keepdim=True) / (counts.sum((-1, -2), keepdim=True) + 1e-9)


def _coarse(table: Tensor) -> Tensor:
    return table.unflatten(-1, (COARSE_BINS, -1)).sum(-1).unflatten(-2, (COARSE_BINS, -1)).sum(-2)


def _covariance(score: CrossValidatedScore, others: Tensor) -> Tensor:
    """[cause, bin, bin], per pair, of the counts [cause, N, bin] of each object's fellows.

    It is a multinomial's if they are independent. A scene attribute makes them alike, and chance patterns larger.
    """
    others = others.double()
    totals = score.comm.sum(others.sum(1, keepdim=True))
    pairs = totals.sum(2, keepdim=True) + 1e-9
    centred = others - others.sum(2, keepdim=True) * totals / pairs
    return score.comm.sum(centred.mT @ centred) / pairs


def _z_score(counts: Tensor, covariance: Tensor) -> Tensor:
    """Wald's χ² as a standard score, by Wilson and Hilferty's cube each."""
    excess, rows = counts - _independent(counts), counts.sum(-1, keepdim=True)
    variances, axes = torch.linalg.eigh(covariance)
    statistic = ((excess @ axes).square() / (rows * variances[:, None] + 1)).sum((-1, -2))
    freedom = (((counts.sum(-1) > 0).sum(-1) - 1) * ((counts.sum(-2) > 0).sum(-1) - 1)).clamp_min(1)
    return ((statistic / freedom) ** (1 / 3) - 1 + 2 / (9 * freedom)) * freedom.sqrt() * math.sqrt(4.5)
