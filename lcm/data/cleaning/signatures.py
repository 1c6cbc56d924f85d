"""Each scene as one point, on which likeness and autocorrelation are measured."""

import numpy as np
import torch
from numpy.typing import NDArray

from lcm.data.cleaning import serial, thresholds
from lcm.data.cleaning.repeats import near_repeats
from lcm.data.cleaning.strata import find_strata
from lcm.data.scenes import Scenes
from lcm.data.schema import Schema

Numbers = NDArray[np.float64]
Indexes = NDArray[np.int64]
MOMENTS = 2  # Columns per variable: its rank and that rank's square.
_BACKFITS = 3  # Passes over the coarse variables, whose effects are taken out one at a time.


class Signatures:
    """Each scene as the means, over its objects, of each variable's ranks. No outlier or unit changes them.

    An `order` [S] lists some of the scenes as a series. A series is standardised within each stratum, so that one
    regime after another is no trend.
    """

    def __init__(self, scenes: Scenes, schema: Schema) -> None:
        self.scene, self.size = scenes.present.nonzero()[:, 0].numpy(), len(scenes)
        axes = (*schema.attributes, *schema.scene_attributes)
        self.categorical = np.array([*(bool(each.categories) for each in axes), True])
        self.columns = scenes.variables().numpy()
        self.codes, ranks = [], []
        for column in self.columns:
            seen = np.isfinite(column)
            _, code, counts = np.unique(column, return_inverse=True, return_counts=True)
            self.codes.append(code)
            ranks.append(np.where(seen, (counts.cumsum() - counts / 2)[code] / max(seen.sum(), 1), np.nan))
        self.ranks = np.stack(ranks)
        self.levels = np.array([code.max(initial=0) + 1 for code in self.codes])
        self.strata = find_strata(scenes)
        stratum = self.strata[self.scene]
        cells = np.array([len(np.unique(code * self.size + stratum)) for code in self.codes])
        self.varied = cells > len(np.unique(stratum))  # within some stratum
        varied = (self.ranks[self.varied] - 0.5) * 2
        self.series = self._means(np.stack([varied, varied**2], axis=1).reshape(-1, len(self.scene)))

    def clusters(self) -> Indexes:
        """[S]: the first of each scene's near repeats. Likeness that coarse variables account for is no repetition."""
        fine = ~self.categorical & (self.levels > thresholds.CONTINUOUS_VALUES)
        scores = torch.special.ndtri(torch.from_numpy(self.ranks[fine])).numpy()
        seen, scores = np.isfinite(scores), np.nan_to_num(scores)
        coarse = [self.codes[each] for each in np.flatnonzero(~fine & self.varied)]
        for code in (coarse + [self.strata[self.scene]] * bool(self.strata.any())) * _BACKFITS:
            for row, known in zip(scores, seen, strict=True):
                row -= known * (np.bincount(code, row) / np.maximum(np.bincount(code, known), 1))[code]
        points = self._means(np.where(seen, scores, np.nan))
        rows, cluster = np.flatnonzero(np.isfinite(points).all(1)), np.arange(self.size)
        floor = float(((2 / self.levels[fine]) ** 2).sum())
        cluster[rows] = rows[near_repeats(torch.from_numpy(points[rows]), floor).numpy()]
        return cluster

    def runs(self, order: Indexes) -> Indexes | None:
        """See `serial.sorted_runs`. Sorted rows leave the scenes in the order of their least or greatest value."""
        keys = np.tile(self.varied, 2)
        return serial.sorted_runs(self._extremes()[order][:, keys], np.tile(self.categorical, 2)[keys])

    def autocorrelations(self, order: Indexes) -> Numbers:
        series, runs = self._standardised(order), self.runs(order)
        return serial.autocorrelations(series) if runs is None else serial.detrended_autocorrelations(series, runs)

    def turns(self, order: Indexes, position: Indexes) -> Indexes:
        """[S]: which of some interleaved series each scene is of; with none, each is of its own."""
        steps = np.diff(position, prepend=position[0])
        place = np.where(steps > thresholds.QUIET_LAGS, 1, steps).cumsum()  # Positions leap from shard to shard.
        period = serial.period(self._standardised(order), place) if self.runs(order) is None else 1
        return place % period if period > 1 else np.arange(len(order))

    def reach(self, order: Indexes) -> int:
        return serial.reach(self._standardised(order)) if self.runs(order) is None else 0

    def noise_autocorrelations(self, order: Indexes) -> Numbers:
        """[S, varied variables] by lag: of what the other variables leave of each."""
        return serial.autocorrelations(serial.innovations(self._standardised(order), MOMENTS))

    def design_effects(self, order: Indexes, noise: Numbers, times: Numbers, stride: int) -> Numbers:
        """[V, V]: Bartlett's 1 + 2·Σ ρ_i(k)·ρ_j(k) for every `stride`-th scene.

        Only so much of it counts as is not the work of other variables, nor for both of the two the work of sorting.
        `times` are the autocorrelation times without the latter.
        """
        plain = serial.autocorrelations(self._standardised(order))[:, ::MOMENTS]
        own = np.sqrt((noise[1] / plain[1].clip(1e-9)).clip(0, 1))
        unsorted = (times / serial.autocorrelation_times(plain)).clip(0, 1)
        lagged = plain[stride::stride] * own
        effects, varied = np.ones((len(self.levels),) * 2), np.ix_(self.varied, self.varied)
        effects[varied] += 2 * (lagged.T @ lagged).clip(0) * np.maximum.outer(unsorted, unsorted)
        return effects

    def _standardised(self, order: Indexes) -> Numbers:
        series, strata = self.series[order], self.strata[order]
        for rows in (strata == each for each in np.unique(strata)):
            part = np.ma.masked_invalid(series[rows])
            series[rows] = ((part - part.mean(0)) * (part.std(0) > 1e-9) / (part.std(0) + 1e-9)).filled(0)
        return series

    def _extremes(self) -> Numbers:
        """[S, 2·V]"""
        extremes = np.full((2, self.size, len(self.columns)), np.nan)
        scenes, starts = np.unique(self.scene, return_index=True)
        for each, reduce in zip(extremes, (np.fmin, np.fmax), strict=True):
            each[scenes] = reduce.reduceat(self.columns.T, starts)
        return np.hstack(list(extremes))

    def _means(self, values: Numbers) -> Numbers:
        """[columns, N] -> [S, columns], and NaN for a scene without a value."""
        means = np.full((self.size, len(values)), np.nan)
        for mean, row in zip(means.T, values, strict=True):
            count = np.bincount(self.scene, np.isfinite(row), self.size)
            np.divide(np.bincount(self.scene, np.nan_to_num(row), self.size), count, out=mean, where=count > 0)
        return means
