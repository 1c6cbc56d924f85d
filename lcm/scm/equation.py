"""How one attribute follows from its causes: a mechanism, and noise around it."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from lcm.devices import constant
from lcm.scm import noise
from lcm.scm.basis import BasisExpansion
from lcm.scm.constants import FARTHEST, NARROWEST
from lcm.scm.location_scale import LocationScaleMechanism
from lcm.scm.mechanism import Cause
from lcm.scm.network import NetworkMechanism
from lcm.scm.spline import SplineMechanism
from lcm.scm.table import Table

StoredMechanism = SplineMechanism | NetworkMechanism | LocationScaleMechanism
"""The forms of `Mechanism` that a model can hold and store."""


@dataclass(frozen=True, eq=False)
class Equation:
    """z = m + scale(m) · noise, where m is the mechanism's value: a location-scale noise model.

    scale(m) = exp(log_scale) · (1 + scale_slope · (m − pivot)), which covers noise that multiplies, times the
    mechanism's own scale if it has one. For a categorical attribute, m holds the logits of its levels. With a `step`,
    z is recorded only to the nearest multiple of it, and the likelihood is that of the interval (interval censoring),
    per unit of its width. With `limits`, z is held between them, and the likelihood at one is that of the whole tail
    (Tobin, 1958).
    """

    target: int
    mechanism: StoredMechanism
    spread: Tensor  # [3]: log_scale, scale_slope, pivot
    log_heights: Tensor  # [folds, BINS + 1]: the shape of the noise
    step: float = 0.0
    limits: tuple[float, float] | None = None

    @property
    def discrete(self) -> bool:
        return self.mechanism.outputs > 1

    @cached_property
    def heights(self) -> Tensor:
        return noise.normalised(self.log_heights.exp())

    def reads(self, expansion: BasisExpansion, of_parent: bool = False) -> list[int]:
        """The variables, of the object itself or of its parent, that are its causes."""
        return sorted(each.variable for each in self.mechanism.causes(expansion) if each.of_parent == of_parent)

    def averaged(self, expansion: BasisExpansion, by_class: bool = False) -> Self:
        """The mean over the folds; see `Mechanism.averaged`."""
        mechanism = self.mechanism.averaged(expansion, by_class)
        return replace(self, mechanism=mechanism, log_heights=self.heights.mean(0, True).log())

    def scale(self, mechanism: Tensor) -> Tensor:
        log_scale, scale_slope, pivot = self.spread
        log_scale = log_scale + mechanism[1] if len(mechanism) > 1 else log_scale
        return log_scale.exp() * (1 + scale_slope * (mechanism[0] - pivot)).clamp_min(NARROWEST)

    def log_prob(
        self, table: Table, subject: Tensor | None = None, parent: Tensor | None = None, parents: Table | None = None
    ) -> Tensor:
        """[rows]; NaN where the attribute or one of its causes is missing."""
        target = (table.filled if self.step or self.limits else table.targets)[self.target]
        fold = table.fold if table.folds > 1 else None
        if subject is not None:
            target, fold = target.index_select(0, subject), None if fold is None else fold.index_select(0, subject)
        log_prob = self.log_prob_given(self.mechanism(table, subject, parent, parents), target, fold)
        seen = observed(table, self.target, self.mechanism.causes(table.expansion), subject, parent)
        return torch.where(seen, log_prob, torch.nan)

    def log_prob_given(self, mechanism: Tensor, target: Tensor, fold: Tensor | None) -> Tensor:
        if self.discrete:
            return mechanism.log_softmax(0).gather(0, target.long()[None])[0]
        scale = self.scale(mechanism)
        standard = (target - mechanism[0]) / scale
        if self.step:
            return noise.log_interval(standard, self.step / scale, self.heights, fold) - scale.log()
        log_density = noise.log_density(standard, self.heights, fold) - scale.log()
        if self.limits is None:
            return log_density
        below, (floor, ceiling) = noise.quantile(standard.double(), self.heights.double(), fold), self.piled(target)
        tail = (torch.where(floor, below, 1 - below).clamp_min(1e-12)).log().to(log_density)
        return torch.where(floor | ceiling, tail, log_density)

    def piled(self, target: Tensor) -> tuple[Tensor, Tensor]:
        """[rows] bool each: the values at the floor, and those at the ceiling, to within rounding."""
        low, high = self.limits or (-FARTHEST, FARTHEST)
        return target <= low + 1e-5, target >= high - 1e-5

    def quantile(self, mechanism: Tensor, target: Tensor, within: Tensor | float = 0.5) -> Tensor:
        """[rows]: where the noise lies in its distribution; for a level or a limit, so far `within` its share."""
        if self.discrete:
            chance = mechanism.softmax(0)
            return (chance.cumsum(0) - chance * (1 - within)).gather(0, target.long()[None])[0]
        below = noise.quantile((target - mechanism[0]) / self.scale(mechanism), self.heights[0])
        if self.limits is None:
            return below
        floor, ceiling = self.piled(target)
        return torch.where(floor, below * within, below + ceiling * (1 - below) * within)

    def value(self, mechanism: Tensor, quantile: Tensor) -> Tensor:
        """The inverse of `quantile`."""
        if self.discrete:
            return (mechanism.softmax(0).cumsum(0)[:-1] < quantile).sum(0).to(mechanism.dtype)
        value = mechanism[0] + self.scale(mechanism) * noise.inverse_quantile(quantile, self.heights[0])
        return value.clamp(*self.limits) if self.limits else value


def observed(
    table: Table, target: int, causes: Collection[Cause], subject: Tensor | None, parent: Tensor | None
) -> Tensor:
    """[rows] bool: whether the target and all the causes that the objects have are known."""
    own = [target, *(each.variable for each in causes if not each.of_parent)]
    seen = table.seen[target] & table.usable[constant(own, table.count)].amin(0)
    if subject is not None:
        seen = seen.index_select(0, subject)
    if parent is not None and (inherited := [each.variable for each in causes if each.of_parent]):
        seen = seen & table.usable[constant(inherited, table.count)].amin(0).index_select(0, parent)
    return seen
