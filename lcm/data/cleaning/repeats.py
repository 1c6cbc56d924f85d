"""Objects and scenes that the data holds more than once, exactly or nearly, in whatever order."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lcm.data.cleaning import thresholds
from lcm.data.scenes import Scenes

_QUERIES = 512  # Scenes whose distances to all others are held at a time.


def without_repeats(scenes: Scenes) -> Scenes:
    """Each object once in its scene, and each scene once, where equal values are beyond chance."""
    columns = scenes.variables().nan_to_num(math.inf).numpy()
    codes = np.stack([np.unique(column, return_inverse=True)[1] for column in columns])
    factors = np.random.default_rng(0).integers(2**63, size=len(codes))
    hashes, first, kind, copies = np.unique(factors @ codes, return_index=True, return_inverse=True, return_counts=True)
    distinct = codes[:, first]
    expected = len(first) * np.prod([np.bincount(each)[each] / len(first) for each in distinct], axis=0)
    unlikely = expected < thresholds.CHANCE_COPIES
    if len(first) < thresholds.FEWEST_DISTINCT or not _beyond_near_misses(hashes, copies, unlikely, factors):
        return scenes
    kinds = torch.full_like(scenes.labels, len(first)).masked_scatter(scenes.present, torch.from_numpy(kind))
    telling = torch.from_numpy(np.r_[unlikely, False])
    kinds, slots = kinds.sort(dim=1, stable=True)
    again = telling[kinds] & (kinds.diff(dim=1, prepend=kinds[:, :1] - 1) == 0)
    kinds, order = kinds.masked_fill(again, len(first)).sort(dim=1, stable=True)
    slots, gone = slots.gather(1, order), kinds == len(first)
    values = scenes.values.take_along_dim(slots[..., None], 1).masked_fill(gone[..., None], math.nan)
    labels = scenes.labels.gather(1, slots).masked_fill(gone, -1)
    if scenes.intervened is not None:
        scenes = replace(scenes, intervened=scenes.intervened.take_along_dim(slots[..., None], 1) & ~gone[..., None])
    keep = ~telling[kinds].any(1)
    keep[torch.from_numpy(np.unique(kinds.numpy(), axis=0, return_index=True)[1])] = True
    return replace(scenes, count=scenes.count - again.sum(1), labels=labels, values=values)[keep]


def _beyond_near_misses(
    hashes: NDArray[np.int64], copies: NDArray[np.int64], counted: NDArray[np.bool_], factors: NDArray[np.int64]
) -> bool:
    """Whether equal pairs far outnumber those one step apart in one variable. Coarse values give both alike."""
    if not (equal := float(counted * copies @ (copies - 1)) / 2):
        return False
    for shifted in hashes + factors[:, None]:
        place = hashes.searchsorted(shifted).clip(max=len(hashes) - 1)
        if thresholds.NEAR_MISS_ODDS * (counted * copies @ (copies[place] * (hashes[place] == shifted))) > equal:
            return False
    return True


def near_repeats(points: Tensor, floor: float) -> Tensor:
    """[S]: the first scene of each scene's cluster of near repeats, from `points` [S, dimensions]; itself if none.

    Around a point of a smooth density in any dimension, k·log(r_{k+1} / r_k) are independent and equally exponential,
    where r_k is the distance to the k-th neighbour (Levina and Bickel, 2004). A cluster's edge is a gap among them,
    found by Fisher's g-test under the Benjamini–Hochberg procedure. Rounding adds `floor` to squared distances.
    """
    first = torch.arange(len(points))
    most = min(thresholds.LARGEST_CLUSTER, int(thresholds.CLUSTER_SHARE * len(points)))
    if most < 4 or points.shape[1] < 2:
        return first
    for queries in (first[: thresholds.PROBES], first):
        parts = [_widest_gaps(points, part, most, floor) for part in queries.split(_QUERIES)]
        chance, leader, radius = (torch.cat(each) for each in zip(*parts, strict=True))
        if not _discoveries(chance, thresholds.FALSE_ALARM).any():
            return first
    clustered = _discoveries(chance, thresholds.FALSE_DISCOVERIES)
    others = first.clone()
    if clustered.double().mean() > thresholds.WIDESPREAD:
        for part in first[~clustered].split(_QUERIES):
            others[part] = (torch.cdist(points[part], points) <= radius[clustered].median()).byte().argmax(1)
    leader = torch.where(clustered, leader, others.minimum(first))
    while not torch.equal(leader, leader[leader]):
        leader = leader[leader]
    return leader


def _discoveries(chance: Tensor, rate: float) -> Tensor:
    """Which p-values the Benjamini–Hochberg procedure accepts at this false discovery rate."""
    ordered = chance.sort().values
    return chance <= (ordered * (ordered <= rate * torch.arange(1, len(chance) + 1) / len(chance))).max()


def _widest_gaps(points: Tensor, queries: Tensor, most: int, floor: float) -> tuple[Tensor, Tensor, Tensor]:
    """For each query, the p-value of the widest gap among its neighbours, the first scene within it, and its radius."""
    squares = torch.addmm(points.square().sum(1), points[queries], points.T, alpha=-2)
    squares, near = squares.topk(most + 2, largest=False)
    logs, ranks = ((squares - squares[:, :1])[:, 1:] + floor).log() / 2, torch.arange(most)
    spacings, tight = (
        logs.diff(dim=1) * (ranks + 1),
        logs[:, 1:] - logs[:, ranks // 2] > math.log(thresholds.CLUSTER_GAP),
    )
    widest, size = (spacings * tight).max(1)
    chance = most * (1 - widest / spacings.sum(1).clamp_min(1e-12)) ** (most - 1)
    return chance, near.cummin(1).values.gather(1, size[:, None] + 1)[:, 0], logs.gather(1, size[:, None])[:, 0].exp()
