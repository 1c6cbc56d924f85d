"""A first guess at a hidden cause: a factor of the noise that all the objects of a scene have in common."""

import math
from functools import cached_property

import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.em import EMState
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.equation import Equation
from lcm.scm.hidden import uniform


class SharedFactor:
    """The combination of the attributes' noise with the greatest intraclass correlation ρ.

    Under true relations alone, the noise of two objects is independent.
    """

    def __init__(self, score: CrossValidatedScore, state: EMState) -> None:
        self.score, table, noise = score, score.table, normal_scores(score, state)
        noise = noise - (score.comm.sum(noise.sum(1)) / max(score.objects, 1))[:, None]
        sums, pairs = table.per_scene(noise.T), max(score.total(table.count * (table.count - 1)), 1)
        own, together = score.comm.sum(torch.stack([noise @ noise.T, sums.T @ sums])).cpu()
        whiten = torch.linalg.cholesky(own / max(score.objects, 1) + 1e-3 * torch.eye(len(own))).inverse()
        correlations, axes = torch.linalg.eigh(whiten @ (together - own) @ whiten.T / pairs)
        found = score.comm.broadcast(torch.cat([correlations[-1:], whiten.T @ axes[:, -1]]))
        self.correlation = min(max(float(found[0]), 0), thresholds.MOST_SHARED)
        self.sums = sums @ found[1:].to(sums)  # [S]

    @cached_property
    def gain(self) -> float:
        """In nats, were all normal: −log det R / 2 for each scene, where R has ρ off its diagonal."""
        others = (self.score.table.count - 1).clamp_min(0).double()
        return -self.score.total((others * self.correlation).log1p() + others * math.log1p(-self.correlation)) / 2

    @property
    def promising(self) -> bool:
        """Whether that exceeds what chance, or a slight misfit of the relations, can give."""
        chance = self.score.threshold + len(self.score.expansion.effects) * self.score.design_effect
        return self.gain > max(chance, thresholds.MISFIT * self.score.objects)

    def draw(self) -> Tensor:
        """[S]: from its posterior."""
        table = self.score.table
        return draw_factor(self.sums, table.count, self.correlation, uniform(table, -1, per_object=False))


def draw_factor(sums: Tensor, count: Tensor | int, correlation: float, chance: Tensor) -> Tensor:
    """From the posterior of the factor behind `count` standard normals with these `sums`, all equally correlated."""
    correlation = min(max(correlation, thresholds.FIRST_SHARED), thresholds.MOST_SHARED)
    inflation, error = 1 + (count - 1) * correlation, torch.special.ndtri(chance.clamp(1e-3, 1 - 1e-3))
    return math.sqrt(correlation) * sums / inflation + ((1 - correlation) / inflation) ** 0.5 * error


def normal_scores(score: CrossValidatedScore, state: EMState) -> Tensor:
    """[effects, N] float64: of each object's noise, expected over its relations; 0 where it is unknown."""
    table = score.table

    def of(equation: Equation, rows: Rows) -> Tensor:
        value = equation.mechanism(table, rows.subject, rows.parent)
        quantile = equation.quantile(value, rows.pick(table.targets[equation.target]))
        known = rows.pick(score.terms(state.structure.base_of(equation.target), False)).isfinite()
        return torch.special.ndtri(quantile.clamp(1e-3, 1 - 1e-3)) * known

    everyone = Rows(table, table.coded.new_ones(len(table)))
    base = {each.target: of(each, everyone) for each in state.structure.base}
    scores = dict(base)
    for relation, posterior in zip(state.structure.relations, state.posterior, strict=True):
        rows = Rows.related(table, posterior)
        for each in relation.equations:
            change = rows.per_object(rows.weight * (of(each, rows) - rows.pick(base[each.target])))
            scores[each.target] = scores[each.target] + change
    return torch.stack(list(scores.values())).double()
