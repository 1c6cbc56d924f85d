"""The location and scale of a number, by iteratively reweighted least squares on sums over workers."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.design import Design
from lcm.discovery.forms import Form
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.constants import LARGEST_LOG_SCALE
from lcm.scm.equation import StoredMechanism
from lcm.scm.location_scale import LocationScaleMechanism
from lcm.scm.network import NetworkMechanism
from lcm.scm.spline import SplineMechanism
from lcm.scm.table import Column
from lcm.scm.warp import warped

DEVIATION = math.sqrt(math.pi / 2)
"""A normal's standard deviation over its mean absolute deviation."""


class Regression(NamedTuple):
    mechanism: StoredMechanism
    value: Tensor  # [1 or 2, rows]: of the mechanism, held out
    spread: Tensor  # [3]: see `Equation`
    completed: Tensor  # [rows]: the warped values, with the censored ones drawn from their intervals


def regress(
    score: CrossValidatedScore, rows: Rows, target: int, form: Form, weight: Tensor, ends: Tensor | None
) -> Regression:
    """Each fold's weights come from the other folds.

    Rows are reweighted while outliers hold much of the variance, and by the inverse of their own variance if the form
    has a scale. Values that are known only to lie between `ends` [2, rows] are completed by stochastic EM (Celeux and
    Diebolt, 1985).
    """
    variable, design = score.expansion.variables[target], Design(rows, form.columns, form.units)
    values = warped(form.warp, rows.pick(score.table.targets[target]))
    finest = variable.resolution * thresholds.FINEST_RESIDUAL
    scale = _LogScale(score, rows, form.scale, weight) if form.scale else None
    trusted, relative = weight, torch.ones_like(weight)
    for round_ in range(1, thresholds.REWEIGHTINGS + 1):
        solver = _LeastSquares(score, design, trusted)
        for _ in range(thresholds.COMPLETIONS if ends is not None and round_ < thresholds.REWEIGHTINGS else 0):
            assert ends is not None
            location = design.times(solver(values))[0]
            deviation = (_mean(score, (values - location).abs() / relative, weight) * DEVIATION).clamp_min(finest)
            values = _completed(rows, target, warped(form.warp, ends), location, deviation * relative)
        location = design.times(weights := solver(values))[0]
        miss = (values - location).abs()
        if scale:
            relative = scale.fit(miss.clamp_min(finest))
        sample = torch.stack([torch.ones_like(miss), miss := miss / relative, location])
        moments = score.comm.sum(((sample * weight) @ sample.T).double()).tolist()
        count = max(moments[0][0], 1e-6)
        typical = max(moments[0][1] / count, finest)
        if moments[1][1] / count >= thresholds.HEAVY_TAILED * typical**2:
            trusted = weight / relative**2 / (1 + (miss / (thresholds.CAUCHY_SCALE * typical)).square())
        elif scale and round_ == 1:
            trusted = weight / relative**2
        else:
            break
    hidden = design.constant
    spline = SplineMechanism(form.columns, weights[:, hidden:].contiguous())
    shift = NetworkMechanism(spline, form.units, weights[:, :hidden].contiguous()) if form.units else spline
    pivot = moments[0][2] / count
    covariance, variance = moments[1][2] / count - typical * pivot, moments[2][2] / count - pivot**2
    chance = thresholds.SCALE_SLOPE_CHI2 * variance * abs(moments[1][1] / count - typical**2)
    clear = variance > thresholds.FLAT_MECHANISM and count * covariance**2 > chance
    spread = values.new_tensor([math.log(DEVIATION * typical), covariance / variance / typical if clear else 0, pivot])
    if scale:
        mechanism = LocationScaleMechanism(shift, SplineMechanism(scale.columns, scale.weights))
        return Regression(mechanism, torch.stack([location, relative.log()]), spread, values)
    return Regression(shift, location[None], spread, values)


class _LeastSquares:
    """Ridge regression of any values on one weighted design."""

    def __init__(self, score: CrossValidatedScore, design: Design, weight: Tensor) -> None:
        self.score, self.design, self.weight = score, design, weight
        others = self._of_other_folds(design.grams(weight))
        ridge = thresholds.RIDGE + 1e-6 * others[0, design.constant, design.constant]
        self.factors = torch.linalg.lu_factor_ex(others + ridge * torch.eye(len(design)).to(others))[:2]

    def __call__(self, values: Tensor) -> Tensor:
        """[folds, columns, 1]"""
        moments = self._of_other_folds(self.design.moments((values * self.weight)[None]))
        return torch.linalg.lu_solve(*self.factors, moments).to(values.dtype)

    def _of_other_folds(self, sums: Tensor) -> Tensor:
        sums = self.score.comm.sum(sums.double())
        return sums.sum(0) - sums


class _LogScale:
    """A generalised linear model of absolute residuals, with a log link, by Fisher scoring."""

    def __init__(self, score: CrossValidatedScore, rows: Rows, columns: tuple[Column, ...], weight: Tensor) -> None:
        self.score, self.weight, self.columns = score, weight, (Column(False, 0), *columns)
        self.design = Design(rows, self.columns)
        self.solver = _LeastSquares(score, self.design, weight * rows.both(score.ordinary))
        self.weights, self.value = weight.new_zeros(score.table.folds, len(self.columns), 1), torch.zeros_like(weight)

    def fit(self, miss: Tensor) -> Tensor:
        """[rows]: each row's scale relative to the typical one, after some more steps."""
        for _ in range(thresholds.SCALE_STEPS):
            ratio = miss / self.value.exp()
            ratio = (ratio / _mean(self.score, ratio, self.weight)).clamp_max(thresholds.FAR_OUT)
            self.weights = self.weights + self.solver(ratio - _mean(self.score, ratio, self.weight))
            self.value = self.design.times(self.weights)[0].clamp(-LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)
        return self.value.exp()


def _mean(score: CrossValidatedScore, values: Tensor, weight: Tensor) -> Tensor:
    total, count = score.comm.sum(torch.stack([values @ weight, weight.sum()]))
    return (total + 1e-12) / count.clamp_min(1e-6)


def _completed(rows: Rows, target: int, ends: Tensor, location: Tensor, deviation: Tensor) -> Tensor:
    """[rows]: draws from the normal between the `ends` [2, rows], mirrored into its lower tail for precision."""
    assert rows.table.dither is not None
    signed = torch.where(ends.sum(0) > 2 * location, -deviation, deviation)
    low, high = torch.special.ndtr((ends - location) / signed)
    quantile = low.lerp(high, rows.pick(rows.table.dither[target]))
    return (location + signed * torch.special.ndtri(quantile.clamp(1e-30, 1 - 1e-6))).clamp(*ends)
