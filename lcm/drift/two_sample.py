"""Which mechanisms differ between two sets of objects.

Each statistic is the difference between the two means of a score times a covariate. Both sets are read by one model,
so its misfit cancels. Overlap weights (Li, Morgan and Zaslavsky, 2018) give them the same mix of labels, counts and
scene attributes, and a design effect (Kish, 1965) allows for objects and scenes that depend on each other.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import expit

from lcm.data.cleaning.serial import autocorrelation_times, autocorrelations
from lcm.drift import thresholds
from lcm.drift.residuals import Indexes, Numbers, Residuals


@dataclass(frozen=True)
class _Sample:
    """One side's rows of `Residuals`, with their weights. Covariates but the constant have mean 0 on each side."""

    scores: Numbers
    covariates: Numbers
    weights: Numbers
    scene: Indexes
    group: Indexes

    @classmethod
    def of(cls, residuals: Residuals, rows: Indexes, weights: Numbers) -> Self:
        covariates = residuals.covariates[rows]
        rest = covariates[:, 1:]
        rest -= weights @ np.nan_to_num(rest) / (weights @ np.isfinite(rest)).clip(1e-12)
        return cls(residuals.scores[rows], covariates, weights, residuals.scene[rows], residuals.group[rows])

    def means(self) -> tuple[Numbers, Numbers]:
        """[M, SCORES, W]: the mean of each product, and the weight of the objects that have it."""
        scores, weights = self.scores.reshape(len(self.scores), -1).T, self.weights
        totals = (np.nan_to_num(scores) * weights) @ np.nan_to_num(self.covariates)
        mass = (np.isfinite(scores) * weights) @ np.isfinite(self.covariates).astype(float)
        shape = (*self.scores.shape[1:], -1)
        return (totals / mass.clip(1e-12)).reshape(shape), mass.reshape(shape)

    def dispersion(self, mechanism: int, score: int, covariate: int) -> tuple[float, float, float, int]:
        """Of one product: its variance, the reciprocal of its effective size, its design effect, and its scenes."""
        values = self.scores[:, mechanism, score] * self.covariates[:, covariate]
        seen = np.isfinite(values)
        values, shares = values[seen], self.weights[seen] / self.weights[seen].sum()
        values = values - shares @ values
        scene, group = (np.unique(each[seen], return_inverse=True)[1] for each in (self.scene, self.group))
        effect = _design_effect(shares * _without_step(values, shares), scene, group)
        return float(shares @ values**2), float(shares @ shares), effect, int(scene[-1]) + 1


def differences(
    residuals: Residuals, before: NDArray[np.bool_], after: NDArray[np.bool_], level: float
) -> dict[str, float]:
    """The mechanisms that differ between two sets of rows, each with its largest t statistic."""
    if min(before.sum(), after.sum()) < thresholds.LEAST_OVERLAP:
        return {}
    rows = np.flatnonzero(before), np.flatnonzero(after)
    weights = _overlap_weights(residuals.context[rows[0]], residuals.context[rows[1]])
    sides = [_Sample.of(residuals, *each) for each in zip(rows, weights, strict=True)]
    (first, first_mass), (second, second_mass) = (side.means() for side in sides)
    change, mass = np.abs(second - first), np.minimum(first_mass, second_mass)
    tested = residuals.tested[:, None] & (mass >= thresholds.LEAST_OVERLAP)
    promise = change * np.sqrt(mass) * (tested & (change > thresholds.LEAST_CHANGE))
    found: dict[str, float] = {}
    for at, name in enumerate(residuals.mechanisms):
        for place in np.argsort(-promise[at], axis=None)[: min(np.count_nonzero(promise[at]), thresholds.SHORTLIST)]:
            score, covariate = divmod(int(place), promise.shape[2])
            variance, share, effect, scenes = np.array([side.dispersion(at, score, covariate) for side in sides]).T
            # With no change the sides are alike, so the larger estimates hold for both. A small side errs low.
            statistic = change[at, score, covariate] / np.sqrt(variance.max() * effect.max() * share.sum() + 1e-12)
            freedom = scenes.sum() / (1 + thresholds.WINDOW * (effect.max() - 1))
            if 2 * stats.t.sf(statistic, freedom) * tested.sum() < level:
                found[name] = max(float(statistic), found.get(name, 0))
    return found


def _overlap_weights(before: Numbers, after: Numbers) -> tuple[Numbers, Numbers]:
    """Each row's chance of being on the other side, by logistic regression. The features' weighted means then agree."""
    features = np.pad(np.vstack([before, after]), ((0, 0), (1, 0)), constant_values=1)
    later = np.arange(len(features)) >= len(before)
    slopes, ridge = np.zeros(features.shape[1]), thresholds.RIDGE * np.eye(features.shape[1])
    for _ in range(thresholds.NEWTON_STEPS):
        chance = expit(features @ slopes)
        curvature = features.T * (chance * (1 - chance)) @ features + ridge
        slopes += (step := np.linalg.solve(curvature, (later - chance) @ features - ridge @ slopes))
        if np.abs(step).max() < thresholds.NEWTON_TOLERANCE:
            break
    return chance[~later], 1 - chance[later]


def _without_step(values: Numbers, shares: Numbers) -> Numbers:
    """Values of mean 0, less the step that fits them best. A change within one side would look like dependence."""
    totals, reached = np.cumsum(shares * values), np.cumsum(shares).clip(1e-9, 1 - 1e-9)
    at = np.argmax(totals**2 / (reached * (1 - reached)))
    return values - totals[at] / np.where(np.arange(len(values)) <= at, reached[at], reached[at] - 1)


def _design_effect(terms: Numbers, scene: Indexes, group: Indexes) -> float:
    """The factor by which dependence raises the variance of Σ terms: the largest by scenes, groups and blocks."""
    series = np.bincount(scene, terms).astype(np.float64)
    serial = series @ series * autocorrelation_times(autocorrelations(series[:, None]))[0]
    clustered = (
        np.square(np.bincount(each, terms)).sum() for each in (group, scene * thresholds.BLOCKS // len(series))
    )
    return float(max(max(serial, *clustered) / max(terms @ terms, 1e-24), 1))
