"""Cells that are no readings of their attribute: sentinels, slipped units and gross errors.

The fences are those of a skew-adjusted boxplot, on the deciles. As in DetectDeviatingCells (Rousseeuw and Van den
Bossche, 2018) single cells are set aside, not rows, and a cell that another variable predicts is kept. So is a long
tail that is likelier under some values of another variable, as that of a product or of a cause of spread is.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import chi2, rankdata
from torch import Tensor

from lcm.data.cleaning import thresholds
from lcm.data.cleaning.strata import find_strata
from lcm.data.scenes import Scenes
from lcm.data.schema import Schema

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Fences:
    """For the D attributes and then the G scene attributes, in the user's units."""

    bounds: Tensor  # [D + G, 2] float64
    sentinels: Tensor  # [D + G, most, 2] float64: intervals within the bounds, padded with NaN

    def __call__(self, scenes: Scenes) -> Scenes:
        """The scenes with outlying cells missing. An intervened value may be anything."""
        size = scenes.values.shape[2]
        own, shared = self._masked(scenes.values, slice(size)), self._masked(scenes.scene_values, slice(size, None))
        if scenes.intervened is not None:
            own = torch.where(scenes.intervened[..., :size], scenes.values, own)
            shared = torch.where(scenes.intervened[..., size:].any(1), scenes.scene_values, shared)
        return replace(scenes, values=own, scene_values=shared)

    def _masked(self, values: Tensor, rows: slice) -> Tensor:
        (low, high), sentinels = self.bounds[rows].T.to(values.device), self.sentinels[rows].to(values.device)
        within = (sentinels[..., 0] <= values[..., None]) & (values[..., None] <= sentinels[..., 1])
        return values.masked_fill((values < low) | (values > high) | within.any(-1), math.nan)


def fit_fences(scenes: Scenes, schema: Schema) -> Fences:
    """The fences of a sample. Categorical attributes have none."""
    size, numeric = len(schema.attributes), [not each.categories for each in schema.attributes]
    by_scene = torch.cat([scenes.values.nanmedian(1).values, scenes.scene_values], 1).T
    strata = find_strata(scenes)
    objects = _Cells(scenes.variables().numpy(), scenes.present.nonzero()[:, 0].numpy(), strata)
    found = [objects.fences(index) if number else _OPEN for index, number in enumerate(numeric)]
    shared = _Cells(by_scene.numpy(), np.arange(len(scenes)), strata)
    found += [_OPEN if each.categories else shared.fences(i) for i, each in enumerate(schema.scene_attributes, size)]
    sentinels = np.full((len(found), max((len(each) for _, _, each in found), default=0), 2), np.nan)
    for row, (_, _, values) in zip(sentinels, found, strict=True):
        row[: len(values)] = np.reshape(values, (-1, 2))
    return Fences(torch.tensor([each[:2] for each in found], dtype=torch.float64).view(-1, 2), torch.tensor(sentinels))


_OPEN: tuple[float, float, list[Numbers]] = (-math.inf, math.inf, [])


@dataclass(frozen=True)
class _Marginal:
    """What one column says of itself."""

    fences: Numbers  # [low, high]
    outermost: Numbers  # [low, high]
    spikes: Numbers  # [spikes, 2]


class _Cells:
    """`columns` [V, rows], with the `scene` [rows] of each row, and the `strata` [S] of the scenes."""

    def __init__(self, columns: Numbers, scene: NDArray[np.int64], strata: NDArray[np.int64]) -> None:
        self.columns, self.scene = columns, scene
        self.strata = [np.flatnonzero(strata[scene] == each) for each in np.unique(strata)] if strata.any() else []
        self.marginals = [_marginal(column[np.isfinite(column)]) for column in columns]

    def fences(self, index: int) -> tuple[float, float, list[Numbers]]:
        """The marginal fences, moved out to the explained cells, and the point masses that nothing explains.

        They take in the fences of each stratum, and a point mass must be one in the stratum that holds most of it.
        """
        column, marginal = self.columns[index], self.marginals[index]
        low, high = marginal.fences
        tails = ((column < low) | (column > high), _outer_half(column, marginal))
        if all(self._depends_on_another(index, each) for each in tails):
            low, high = _ends_of_tails(column, marginal)
        for outlying in (column < low, column > high):
            if outlying.any():
                explained = column[outlying][self._neighbours(index, outlying).max(0) > 0.5]
                explained = explained.clip(*marginal.outermost)
                low, high = explained.min(initial=low), explained.max(initial=high)
        parts = [part for rows in self.strata if len(part := column[rows][np.isfinite(column[rows])])]
        marginals = [_marginal(part) for part in parts]
        for part, own in zip(parts, marginals, strict=True):
            bulk = np.quantile(part, [thresholds.DECILE, 1 - thresholds.DECILE], method="nearest")
            ends = np.r_[bulk, own.fences[np.isfinite(own.fences)]]
            low, high = ends.min(initial=low), ends.max(initial=high)
        sentinels = []
        for spike in marginal.spikes[((low <= marginal.spikes) & (marginal.spikes <= high)).any(1)]:
            if parts:
                home = marginals[np.argmax([((spike[0] <= part) & (part <= spike[1])).sum() for part in parts])]
                if not ((home.spikes[:, 0] <= spike[1]) & (spike[0] <= home.spikes[:, 1])).any():
                    continue
            holds = (spike[0] <= column) & (column <= spike[1])
            rate, trials = holds.sum() / np.isfinite(column).sum(), holds.sum() * thresholds.NEIGHBOURS
            chance = rate + thresholds.SIGNIFICANT_LAG * math.sqrt(2 * rate / trials)
            found = self._neighbours(index, holds).mean(1).max()
            if rate <= thresholds.DECILE and found < max(thresholds.ENRICHED * rate, chance):
                sentinels.append(spike)
        return float(low), float(high), sentinels

    def _depends_on_another(self, index: int, flagged: NDArray[np.bool_]) -> bool:
        """By a smooth test (Neyman, 1937) of each other variable's ranks, at one flagged cell per scene."""
        rows = np.flatnonzero(flagged)
        rows = rows[np.unique(self.scene[rows], return_index=True)[1]]
        if len(rows) < thresholds.FEWEST_IN_TAIL:
            return False
        scores = np.delete(self._rank_scores[:, rows], index, 0)
        statistics = np.square(scores.sum(1)).sum(1) / len(rows)
        return bool((chi2.sf(statistics, scores.shape[2]) * len(scores) < thresholds.FALSE_ALARM).any())

    @cached_property
    def _rank_scores(self) -> NDArray[np.float32]:
        """[V, rows, degree]: orthonormal polynomials of each variable's rank; 0 where it is not ordinary."""
        scores = np.zeros((*self.columns.shape, thresholds.TAIL_DEGREE), np.float32)
        for its, column, (rows, _) in zip(scores, self.columns, self._orders, strict=True):
            if degree := min(thresholds.TAIL_DEGREE, max(len(np.unique(column[rows])) - 1, 0)):
                powers = np.vander(rankdata(column[rows]) / len(rows), degree + 1, increasing=True)
                its[rows, :degree] = np.linalg.qr(powers)[0][:, 1:] * math.sqrt(len(rows))
        return scores

    def _neighbours(self, index: int, flagged: NDArray[np.bool_]) -> Numbers:
        """[V, flagged cells]: the share of flagged cells among each one's neighbours, in other scenes."""
        rows, reach = np.flatnonzero(flagged), thresholds.NEIGHBOURS // 2
        steps, shares = np.r_[-reach:0, 1 : reach + 1], np.zeros((len(self.columns), len(rows)))
        for other, (order, place) in enumerate(self._orders):
            if other != index and len(order):
                near = order[(place[rows, None] + steps).clip(0, len(order) - 1)]
                shares[other] = (flagged[near] & (self.scene[near] != self.scene[rows, None])).mean(1)
                shares[other] *= place[rows] >= 0
        return shares

    @cached_property
    def _orders(self) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """By variable: the rows in which it is ordinary, in its order, and each row's place among them or −1."""
        orders = []
        for column, marginal in zip(self.columns, self.marginals, strict=True):
            rows = np.flatnonzero((marginal.fences[0] <= column) & (column <= marginal.fences[1]))
            order, place = rows[column[rows].argsort(kind="stable")], np.full(len(column), -1)
            place[order] = np.arange(len(order))
            orders.append((order, place))
        return orders


def _marginal(seen: Numbers) -> _Marginal:
    values, counts = np.unique(seen, return_counts=True)
    if len(values) < 3:
        return _Marginal(np.array(_OPEN[:2]), np.array(_OPEN[:2]), np.zeros((0, 2)))
    beside = np.maximum(np.r_[1, counts[:-1]], np.r_[counts[1:], 1])
    spiked = (counts >= thresholds.SPIKE * beside) & (len(values) >= thresholds.SPIKED_VALUES)
    core = np.repeat(values[~spiked], counts[~spiked])
    deciles = np.quantile(core, [thresholds.DECILE, 0.5, 1 - thresholds.DECILE], method="nearest")
    fence = partial(_fence, deciles, float(np.diff(values).min()))
    # An exponential tail falls by this factor with each spread.
    decay = 0.5 / thresholds.DECILE
    inner = fence(thresholds.INNER_FENCE)
    outer = fence(math.log(len(core) * thresholds.DECILE / thresholds.FALSE_ALARM, decay))
    between = np.abs(core.searchsorted(inner) - core.searchsorted(outer))
    crowded = between > thresholds.EXCESS * (len(core) * thresholds.DECILE * decay**-thresholds.INNER_FENCE + 1)
    fences = np.where(crowded, fence(thresholds.CROWDED_FENCE), outer)
    spikes = [*([value, value] for value in values[spiked]), *_spike_at_zero(core, deciles)]
    return _Marginal(fences, fence(thresholds.OUTERMOST_FENCE), np.reshape(spikes, (-1, 2)))


def _outer_half(column: Numbers, marginal: _Marginal) -> NDArray[np.bool_]:
    """Of the cells beyond each fence. Nearer to it, errors mingle with real values, and so depend on their causes."""
    found = np.zeros(len(column), bool)
    for side, fence in zip((-1, 1), marginal.fences, strict=True):
        if (beyond := side * column > side * fence).any():
            found |= side * column >= np.quantile(side * column[beyond], 0.5, method="lower")
    return found


def _ends_of_tails(column: Numbers, marginal: _Marginal) -> Numbers:
    """[low, high]: how far the values go on beyond each fence without a break."""
    median, ends = np.nanmedian(column), marginal.fences.copy()
    for side, fence in enumerate(marginal.fences):
        with np.errstate(invalid="ignore"):
            ratios = (column - median) / (fence - median)
        reach = np.sort(np.r_[1, ratios[ratios > 1]])
        ends[side] = median + (fence - median) * reach[np.argmax(np.r_[reach[1:], np.inf] > thresholds.BREAK * reach)]
    return np.asarray((ends + (ends - median) * 1e-9).clip(*marginal.outermost))


def _spike_at_zero(core: Numbers, deciles: Numbers) -> list[list[float]]:
    """Values in too large a unit crowd round 0. A scan statistic finds an interval denser than its flanks."""
    reaches = np.abs(deciles).max() * np.geomspace(*thresholds.ZERO_REACHES, 12)
    sizes = np.sort(np.abs(core))
    inside = sizes.searchsorted(reaches)
    expected = (sizes.searchsorted(3 * reaches) - inside + 1) / 2
    excess = (np.sqrt(inside) - np.sqrt(thresholds.EXCESS * expected)) * 2  # a standard score, for Poisson counts
    best = int(excess.argmax())
    varied = len(np.unique(sizes[: inside[best]])) >= thresholds.SPIKED_VALUES
    return [[-reaches[best], reaches[best]]] if varied and excess[best] > thresholds.SPIKE_SCORE else []


def _fence(deciles: Numbers, step: float, spreads: float) -> Numbers:
    """[low, high], so many spreads past the deciles. The upper is on the log scale if that is the more symmetric."""
    below, above = np.maximum(np.diff(deciles), step)
    low, high = deciles[0] - spreads * below, deciles[2] + spreads * above
    logs = np.diff(np.log(deciles)) if deciles[0] > 0 else np.zeros(2)
    if logs.all() and abs(np.log(logs[1] / logs[0])) < np.log(above / below):
        with np.errstate(over="ignore"):  # A normal tail falls as far in 2·√k spreads as an exponential one in k.
            high = max(high, deciles[2] * np.exp(min(spreads, 2 * math.sqrt(spreads)) * logs[1]))
    return np.array([low, high])
