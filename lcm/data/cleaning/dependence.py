"""Which scenes depend on each other: those to keep, and the blocks within which they stay for folds and errors."""

import math
from dataclasses import dataclass

import numpy as np

from lcm.data.cleaning import serial, thresholds
from lcm.data.cleaning.signatures import MOMENTS, Indexes, Numbers, Signatures
from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.data.splits import Places


@dataclass(frozen=True)
class Dependence:
    block: Indexes  # [S]: −1 for a scene that is left out, and 0 for all the others if they are independent
    near_repeats: int
    effective: float  # the number of independent scenes that they are worth
    design_effects: Numbers | None = None  # [V, V]: the factor by which what is left raises a correlation's variance


def find_dependence(scenes: Scenes, schema: Schema) -> Dependence:
    """Near repeats are kept once, and a series is thinned. What dependence is left lies within blocks."""
    signatures, block = Signatures(scenes, schema), np.zeros(len(scenes), np.int64)
    if not signatures.series.size:
        return Dependence(block, 0, len(scenes))
    cluster = signatures.clusters()
    clusters = len(np.unique(cluster))
    kept = np.flatnonzero(_rank_within(cluster) < math.ceil(thresholds.FEWEST_KEPT / clusters))
    order, group, correlations = _as_series(signatures, kept, cluster[kept], scenes.places.take(kept))
    block[:], block[kept], reach = -1, 0, signatures.reach(order)
    inflation = 1 + 2 * (correlations[1:] ** 2).sum(0).max()
    if group.max() + 1 == len(kept) and not reach and inflation < thresholds.LEAST_INFLATION:
        return Dependence(block, len(scenes) - len(kept), clusters)

    times = serial.autocorrelation_times(correlations).reshape(-1, MOMENTS).max(1)
    noise = signatures.noise_autocorrelations(order)
    own = np.median(np.minimum(noise, correlations[:, ::MOMENTS]), axis=1)  # A slow cause makes no scene redundant.
    stride = max(min(int(np.argmax(own < thresholds.REDUNDANT)), len(kept) // thresholds.FEWEST_KEPT), 1)
    blocks = _blocks(group[::stride], signatures.strata[order[::stride]], max(times.max(), reach / 2) / stride)
    block[kept], block[order[::stride]] = -1, blocks
    shared = max(2 * float((own[::stride] ** 2).sum()) - 1, len(kept) / stride / clusters, 1)
    effects = signatures.design_effects(order, noise, times, stride).clip(shared)
    return Dependence(block, len(scenes) - len(kept), min(clusters, len(kept) / float(np.median(times))), effects)


def _as_series(
    signatures: Signatures, scenes: Indexes, cluster: Indexes, places: Places
) -> tuple[Indexes, Indexes, Numbers]:
    """The `scenes` in the order that puts dependent ones together, their groups from 0, and their autocorrelations.

    A group is the declared one, or else a cluster of near repeats, or else one of some interleaved series.
    """
    orders = [places.position.argsort()]
    stored, group = orders[0].argsort(), np.where(places.group >= 0, -1 - places.group, cluster)
    if len(np.unique(group)) == len(scenes):
        group = signatures.turns(scenes[orders[0]], places.position[orders[0]])[stored]
    group = np.unique(group, return_inverse=True)[1]
    grouped = group.max() + 1 < len(scenes)
    if grouped or np.isfinite(places.time).any():
        # Sorting says nothing of a group's own order.
        within = stored if signatures.runs(scenes[orders[0]]) is None else np.arange(len(scenes))
        starts = np.full(group.max() + 1, len(scenes))
        np.minimum.at(starts, group, stored)
        orders = [np.lexsort([within, places.time, starts[group] * grouped]), *([] if grouped else orders)]
    found = [(scenes[order], group[order], signatures.autocorrelations(scenes[order])) for order in orders]
    return max(found, key=lambda each: serial.autocorrelation_times(each[2]).sum())


def _blocks(group: Indexes, strata: Indexes, time: float) -> Indexes:
    """[S]: blocks of consecutive whole groups, numbered from 0, given the longest autocorrelation time.

    Unless a group spans strata, each block takes a run from every stratum, so that each fold sees every regime.
    """
    strata = strata * (len(np.unique([group, strata], axis=1).T) == len(np.unique(group)))
    length, block = np.median(np.bincount(strata)[strata]), np.zeros(len(group))
    count = np.clip(length // (thresholds.BLOCK_LENGTH * time), thresholds.FEWEST_BLOCKS, thresholds.MOST_BLOCKS)
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        _, first, own, sizes = np.unique(group[rows], return_index=True, return_inverse=True, return_counts=True)
        start = np.where(sizes[own] > thresholds.LARGEST_GROUP * len(rows), np.arange(len(rows)), first[own])
        block[rows] = (start * count // len(rows) + stratum) % count
    return np.unique(block, return_inverse=True)[1]


def _rank_within(group: Indexes) -> Indexes:
    """[S]: how many earlier scenes are of the same group."""
    order, rank = group.argsort(kind="stable"), np.empty_like(group)
    rank[order] = np.arange(len(group)) - group[order].searchsorted(group[order])
    return rank
