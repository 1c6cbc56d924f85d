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
from lcm.scm.constants import AT_LIMIT, FARTHEST, NARROWEST
from lcm.scm.location_scale import LocationScaleMechanism
from lcm.scm.mechanism import Cause
from lcm.scm.network import NetworkMechanism
from lcm.scm.spline import SplineMechanism
from lcm.scm.table import Table
from lcm.scm.warp import Warp, warped

StoredMechanism = SplineMechanism | NetworkMechanism | LocationScaleMechanism
"""The forms of `Mechanism` that a model can hold and store."""


@dataclass(frozen=True, eq=False)
class Equation:
    """z = m + scale(m) · noise, where m is the mechanism's value: a location-scale noise model.

    scale(m) = exp(log_scale) · (1 + scale_slope · (m − pivot)), which covers noise that multiplies, times the
    mechanism's own scale if it has one. For a categorical attribute, m holds the logits of its levels. With a `step`,
    z is recorded only to the nearest multiple of it, and the likelihood is that of the interval (interval censoring),
    per unit of its width. With `limits`, z is held between them, and the likelihood at one is that of the whole tail
    (Tobin, 1958). With a `warp`, all of this holds for warp(z). Counts have all three, as in STAR (Kowal and Canale,
    2020).
    """

    target: int
    mechanism: StoredMechanism
    spread: Tensor  # [3]: log_scale, scale_slope, pivot
    log_heights: Tensor  # [folds, BINS + 1]: the shape of the noise
    step: float = 0.0
    limits: tuple[float, float] | None = None
    warp: Warp | None = None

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

    def location(self, mechanism: Tensor) -> Tensor:
        """[rows]: z where the noise is 0."""
        return self.warp.inverse(mechanism[0]) if self.warp else mechanism[0]

    def standardised(self, mechanism: Tensor, target: Tensor) -> Tensor:
        """The noise that gives these values."""
        return (warped(self.warp, target) - mechanism[0]) / self.scale(mechanism)

    def targets(self, table: Table) -> Tensor:
        """[N]: the values that it scores. Those that stand for an interval need no dither."""
        return (table.filled if self.step or self.limits else table.targets)[self.target]

    def log_prob(
        self, table: Table, subject: Tensor | None = None, parent: Tensor | None = None, parents: Table | None = None
    ) -> Tensor:
        """[rows]; NaN where the attribute or one of its causes is missing."""
        target = self.targets(table)
        fold = table.fold if table.folds > 1 else None
        if subject is not None:
            target, fold = target.index_select(0, subject), None if fold is None else fold.index_select(0, subject)
        log_prob = self.log_prob_given(self.mechanism(table, subject, parent, parents), target, fold)
        seen = observed(table, self.target, self.mechanism.causes(table.expansion), subject, parent)
        return torch.where(seen, log_prob, torch.nan)

    def log_prob_given(self, mechanism: Tensor, target: Tensor, fold: Tensor | None) -> Tensor:
        if self.discrete:
            return mechanism.log_softmax(0).gather(0, target.long()[None])[0]
        if self.step:
            low, high = self._cumulative(mechanism, target, fold)
            return ((high - low).clamp_min(0) / self.step + 1e-36).log().to(target.dtype)
        scale = self.scale(mechanism)
        log_density = noise.log_density((warped(self.warp, target) - mechanism[0]) / scale, self.heights, fold)
        log_density = log_density - (scale / self.warp.slope(target) if self.warp else scale).log()
        if self.limits is None:
            return log_density
        low, high = self._cumulative(mechanism, target, fold)
        piled = torch.ne(*interval(target, 0.0, self.limits))
        return torch.where(piled, (high - low).clamp_min(1e-12).log().to(log_density), log_density)

    def quantile(self, mechanism: Tensor, target: Tensor, within: Tensor | None = None) -> Tensor:
        """[rows]: where the noise lies in its distribution. For a level or a limit, in the middle of its share.

        With `within`, it lies so far into that share, or into the share of a rounded value's interval.
        """
        if self.discrete:
            chance, rest = mechanism.softmax(0), 0.5 if within is None else 1 - within
            return (chance.cumsum(0) - chance * rest).gather(0, target.long()[None])[0]
        if self.limits is None and (within is None or not self.step):
            return noise.quantile(self.standardised(mechanism, target), self.heights[0])
        ends = self.standardised(mechanism, interval(target, 0.0 if within is None else self.step, self.limits))
        low, high = noise.quantile(ends, self.heights[0])
        return low + (high - low) * (0.5 if within is None else within)

    def value(self, mechanism: Tensor, quantile: Tensor) -> Tensor:
        """The inverse of `quantile`."""
        if self.discrete:
            return (mechanism.softmax(0).cumsum(0)[:-1] < quantile).sum(0).to(mechanism.dtype)
        value = mechanism[0] + self.scale(mechanism) * noise.inverse_quantile(quantile, self.heights[0])
        value = self.warp.inverse(value) if self.warp else value
        return value.clamp(*self.limits) if self.limits else value

    def _cumulative(self, mechanism: Tensor, target: Tensor, fold: Tensor | None) -> Tensor:
        """[2, rows] float64: the noise's distribution function at the ends of each value's interval."""
        ends = self.standardised(mechanism, interval(target, self.step, self.limits))
        return noise.quantile(ends.double(), self.heights.double(), fold)


def interval(values: Tensor, step: float, limits: tuple[float, float] | None) -> Tensor:
    """[2, rows]: the least and the greatest value that each recorded one stands for."""
    low, high = values - step / 2, values + step / 2
    if limits:
        low = low.masked_fill(low <= limits[0] + AT_LIMIT, -2 * FARTHEST)
        high = high.masked_fill(high >= limits[1] - AT_LIMIT, 2 * FARTHEST)
    return torch.stack([low, high])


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
