"""Whether one model's losses are worse than another's beyond noise, scene by scene."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from lcm.data.cleaning.serial import autocorrelation_times, autocorrelations
from pipelines.retraining.decision import Contest

TAILS = 0.025
"""The share of the differences at each end that the second test clips."""


def contest(
    measure: str, current: NDArray, candidate: NDArray, tolerance: float, confidence: float, weight: float = 1.0
) -> Contest:
    """A one-sided paired t-test that the candidate's mean loss exceeds the current's by more than `tolerance`.

    A few disastrous scenes widen the standard error enough to hide a general decline, so the test is repeated with the
    tails clipped. A candidate that fails to score a scene which the current version scores is worse. Losses are
    divided by `weight`, such as the mean number of objects. Scenes that depend on each other must be adjacent: they
    count for as many as their autocorrelation leaves.
    """
    scored = np.isfinite(current)
    current, candidate = current[scored] / weight, candidate[scored] / weight
    if len(current) < 2 or not np.isfinite(candidate).all():
        mean = float(current.mean()) if len(current) else None
        return Contest(
            measure=measure, scenes=len(current), current=mean, candidate=None, error=None, worse=len(current) > 1
        )
    excess = candidate - current - tolerance
    critical = stats.t.ppf(confidence, max(_effective_size(excess) - 1, 1))
    clipped = excess.clip(*np.quantile(excess, [TAILS, 1 - TAILS]))
    return Contest(
        measure=measure,
        scenes=len(excess),
        current=current.mean(),
        candidate=candidate.mean(),
        error=_error(excess),
        worse=bool(excess.mean() > 0 and any(each.mean() > critical * _error(each) for each in (excess, clipped))),
    )


def _error(values: NDArray) -> float:
    return float(values.std(ddof=1)) / math.sqrt(_effective_size(values))


def _effective_size(values: NDArray) -> float:
    return len(values) / float(autocorrelation_times(autocorrelations((values - values.mean())[:, None]))[0])
