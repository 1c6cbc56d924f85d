"""Dependence between scenes that lie near each other in the data's order: video frames, bursts and time series.

Each function takes `series` [S, columns] in that order, with mean 0 and variance 1, and 0 where a value is missing.
"""

import numpy as np
from numpy.typing import NDArray

from lcm.data.cleaning import thresholds

Numbers = NDArray[np.float64]


def autocorrelations(series: Numbers) -> Numbers:
    """[S, columns] by lag, from lag 0, and 0 from where they cease to be significant (Politis, 2003)."""
    return _truncated(_correlogram(series), len(series))


def reach(series: Numbers) -> int:
    """The last lag at which the columns' mean autocorrelation is significant. It shows what no one column does."""
    return int(
        np.count_nonzero(_truncated(_correlogram(series).mean(1, keepdims=True), len(series) * _columns(series))[1:])
    )


def period(series: Numbers, place: NDArray[np.int64]) -> int:
    """How many series take turns, as the subjects of a panel do, or 1. `place` [S] counts the scenes left out too.

    A cycle that some columns follow exactly is that of a designed experiment's factors, and no dependence.
    """
    grid = np.zeros((place[-1] + 1, series.shape[1]))
    grid[place] = series
    mean = _correlogram(grid)[: len(grid) // 2 + 2].mean(1)
    peaks = mean[2:-1] - np.maximum(mean[1:-2], mean[3:]).clip(0)
    if not len(peaks) or peaks.max() < 2 * thresholds.SIGNIFICANT_LAG / (len(series) * _columns(series)) ** 0.5:
        return 1
    lag = int(np.argmax(peaks >= thresholds.PEAK * peaks.max())) + 2
    exact = ((grid[lag:] == grid[:-lag]) | (grid[lag:] * grid[:-lag] == 0)).all(0)
    return 1 if exact.any() and not exact.all() else lag


def autocorrelation_times(correlations: Numbers) -> Numbers:
    """[columns]: τ = 1 + 2·Σ ρ(k). A mean over S scenes varies as one over S / τ independent ones."""
    return np.maximum(1 + 2 * correlations[1:].clip(0).sum(0), 1)


def sorted_runs(keys: Numbers, categorical: NDArray[np.bool_]) -> NDArray[np.int64] | None:
    """If the scenes are sorted by one of `keys` [S, columns], either way round, the run [S] of each; else None.

    Categories are sorted if each fills one run. Sorting may start again, as in sorted files that were
    joined. Runs are those of equal keys, or whole passes where few keys are equal.
    """
    found = None
    for column, unordered in zip(keys.T, categorical, strict=True):
        seen = np.isfinite(column)
        steps = np.diff(column[seen])
        if 2 * seen.sum() < len(seen) or not steps.any():
            continue
        in_runs = unordered and np.count_nonzero(steps) < len(np.unique(column[seen])) <= len(steps) / 2
        back = min(steps < 0, steps > 0, key=np.count_nonzero)
        restarts = np.abs(steps[back]) > column[seen].std()
        if in_runs or (restarts.all() and len(restarts) * thresholds.SHORTEST_PASS <= np.count_nonzero(steps)):
            few = np.count_nonzero(steps) * 2 * thresholds.SHORTEST_SILL_LAG < len(seen)
            runs = np.r_[0, np.cumsum(steps != 0 if few else back & (not in_runs))][np.maximum(seen.cumsum() - 1, 0)]
            found = runs if found is None or runs[-1] > found[-1] else found
    return found


def detrended_autocorrelations(series: Numbers, runs: NDArray[np.int64]) -> Numbers:
    """`autocorrelations` of a sorted file, less the trend that sorting gives to whatever goes with its key.

    The variogram γ(k) = E (x[t + k] − x[t])² / 2 of a trend with noise reaches a sill early, and the noise then has
    ρ(k) = 1 − γ(k) / sill. A column whose variogram goes on rising wanders by itself, and keeps its autocorrelations.
    """
    length = len(series) / (runs[-1] + 1)
    far = min(max(int(thresholds.SILL_LAG * length), thresholds.SHORTEST_SILL_LAG), len(series) - 1)
    variogram = np.zeros((far + 1, series.shape[1]))
    for lag in range(1, far + 1):
        pairs = (runs[lag:] == runs[:-lag])[:, None] & (series[lag:] != 0) & (series[:-lag] != 0)
        variogram[lag] = ((series[lag:] - series[:-lag]) ** 2 * pairs).sum(0) / np.maximum(2 * pairs.sum(0), 1)
    trend = thresholds.TREND_STEEPNESS * 6 * (far / length) ** 2  # A uniform key of variance 1 has γ = 6·(k / S)².
    sill = variogram[far]
    rise = sill - variogram[far // 4]
    wanders = rise > (thresholds.SILL_RISE + thresholds.SIGNIFICANT_LAG / len(series) ** 0.5) * sill + trend
    local = np.zeros_like(series)
    local[: far + 1] = (sill - variogram - trend).clip(0) / np.maximum(sill, 1e-12)
    return np.where(wanders, autocorrelations(series), _truncated(local, len(series)))


def innovations(series: Numbers, per_variable: int) -> Numbers:
    """[S, variables]: each variable's first column, less its regression on the columns of all the other variables."""
    precision = np.linalg.inv(series.T @ series / len(series) + 1e-6 * np.eye(series.shape[1]))
    blocks = np.arange(series.shape[1]).reshape(-1, per_variable)
    weights = [precision[:, own] @ np.linalg.inv(precision[np.ix_(own, own)])[:, 0] for own in blocks]
    return series @ np.stack(weights, axis=1)


def _columns(series: Numbers) -> float:
    """The number of uncorrelated columns whose mean autocorrelation varies as much."""
    return series.shape[1] ** 2 / max(((series.T @ series / len(series)) ** 2).sum(), 1e-9)


def _correlogram(series: Numbers) -> Numbers:
    power = np.abs(np.fft.rfft(series, 2 * len(series), axis=0)) ** 2
    covariance = np.fft.irfft(power, axis=0)[: len(series)]
    return covariance / np.maximum(covariance[0], 1e-300)


def _truncated(correlations: Numbers, count: float) -> Numbers:
    loud = np.abs(correlations) > thresholds.SIGNIFICANT_LAG / count**0.5
    lags = np.arange(len(loud))[:, None]
    ended = np.maximum.accumulate(lags - np.maximum.accumulate(lags * loud)) >= thresholds.QUIET_LAGS
    return correlations * (lags <= (lags * (loud & ~ended)).max(0))
