"""Comparing structures with hidden causes, by their likelihood with those integrated out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.em import EMState
from lcm.discovery.learner import Estimate
from lcm.discovery.sample import Sample
from lcm.discovery.score import CrossValidatedScore, Gain
from lcm.scm.hidden import impute
from lcm.scm.likelihood import Structure, log_likelihood

Edges = frozenset[tuple[int, int]]
"""As (cause, effect)."""


@dataclass(frozen=True, eq=False)
class MarginalFit:
    """A structure, on a sample whose hidden causes were drawn under it."""

    sample: Sample
    estimate: Estimate
    score: CrossValidatedScore
    state: EMState
    marginal: Tensor  # [S]: the log-likelihood, with the hidden causes integrated out

    @classmethod
    def of(cls, sample: Sample, estimate: Estimate, structure: Structure) -> Self:
        score, surprise = sample.imputed(structure, estimate.hidden)
        state = EMState.of(score, structure)
        return cls(sample, estimate, score, state, state.log_likelihood - surprise.sum(0))

    @property
    def own_edges(self) -> Edges:
        """Those from the object's own variables."""
        equations = self.state.structure.equations()
        return frozenset((cause, each.target) for each in equations for cause in each.reads(self.score.expansion))

    @property
    def edges(self) -> int:
        """A hidden cause of two attributes counts as one, for the data shows only the product of its effects."""
        structure, expansion = self.state.structure, self.score.expansion
        return len(self.own_edges) - sum(
            len(structure.effects_of(each, expansion)) == 2 for each in expansion.per_object
        )

    @cached_property
    def without_gaps(self) -> Tensor:
        """[S]: `marginal`, of the objects that have no gap.

        An edge says nothing where its cause is missing, so a hidden cause in its place would win there.
        """
        table = self.sample.score(self.estimate.hidden).table
        gaps = ~table.usable[list(table.expansion.effects)].all(0)
        if not self.score.total(gaps):
            return self.marginal
        table, surprise = impute(self.state.structure, replace(table, intervened=~table.natural | gaps))
        return log_likelihood(self.state.structure, table) - surprise.sum(0)

    def over(self, other: "MarginalFit") -> Gain:
        return self.score.gain(self.without_gaps - other.without_gaps)

    def beats(self, other: "MarginalFit") -> bool:
        """More edges must gain more than slight misfit does, and fewer must not clearly lose."""
        penalty, added, gain = self.score.penalty(self.score.objects), self.edges - other.edges, self.over(other)
        if added < 0:
            return not other.over(self).exceeds(-added * penalty)
        return gain.exceeds((1 + added) * penalty + (added > 0) * thresholds.DECISIVE_ERRORS * gain.error)
