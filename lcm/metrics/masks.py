"""Segmentation scores. A mask holds instance ids, with 0 for the background."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linear_sum_assignment

from lcm.perception.regions.measurement import corners


def resize_masks(masks: NDArray, height: int, width: int) -> NDArray:
    """[..., h, w] → [..., height, width], each pixel taking the id under its centre."""
    if masks.shape[-2:] == (height, width):
        return masks
    rows = (2 * np.arange(height) + 1) * masks.shape[-2] // (2 * height)
    columns = (2 * np.arange(width) + 1) * masks.shape[-1] // (2 * width)
    return masks.take(rows, axis=-2).take(columns, axis=-1)


def overlaps(true: ArrayLike, found: ArrayLike) -> NDArray[np.int64]:
    """Two [S, H, W] masks → [S, true id, found id]: the pixels that each pair of ids shares."""
    true, found = np.asarray(true).astype(np.int64), np.asarray(found).astype(np.int64)
    scenes, rows, columns = len(true), true.max(initial=0) + 1, found.max(initial=0) + 1
    cells = (np.arange(scenes)[:, None, None] * rows + true) * columns + found
    return np.bincount(cells.ravel(), minlength=scenes * rows * columns).reshape(scenes, rows, columns)


def adjusted_rand(table: NDArray) -> NDArray[np.float64]:
    """The adjusted Rand index of each contingency table [..., A, B].

    It is NaN for an empty table, and 1 where both partitions are one cluster or both are all singletons.
    """
    table = table.astype(np.float64)
    total = table.sum((-2, -1))
    together = _pairs(table).sum((-2, -1))
    in_rows, in_columns = _pairs(table.sum(-1)).sum(-1), _pairs(table.sum(-2)).sum(-1)
    identical = (together == in_rows) & (together == in_columns)
    chance = in_rows * in_columns / np.maximum(_pairs(total), 1)
    room = np.where(identical, 1, (in_rows + in_columns) / 2 - chance)
    return np.where(total == 0, np.nan, np.where(identical, 1.0, (together - chance) / room))


def fg_ari(table: NDArray) -> NDArray[np.float64]:
    """Per scene, the adjusted Rand index over the true foreground, where the found background is one more cluster."""
    return adjusted_rand(table[..., 1:, :])


def best_overlap(table: NDArray) -> NDArray[np.float64]:
    """Per scene, the mean over visible true objects of the best IoU with a found object; NaN with none visible."""
    visible = (table[..., 1:, :].sum(-1) > 0).sum(-1)
    best = _intersection_over_union(table).max(-1, initial=0).sum(-1)
    return np.where(visible > 0, best / np.maximum(visible, 1), np.nan)


def match_objects(table: NDArray) -> dict[int, int]:
    """Found object → true object in one scene: one to one, with the largest summed IoU, and only where they overlap."""
    return _assign(_intersection_over_union(table))


def match_boxes(true: NDArray, found: NDArray) -> dict[int, int]:
    """The same from boxes [N, 4] as x, y, width and height. A box of NaN matches none."""
    first, last = corners(true)[:, None], corners(found)[None]
    shared = (np.minimum(first, last)[..., 2:] - np.maximum(first, last)[..., :2]).clip(0).prod(-1)
    return _assign(np.nan_to_num(shared / (true[:, 2:].prod(1)[:, None] + found[:, 2:].prod(1) - shared)))


def _assign(overlap: NDArray) -> dict[int, int]:
    rows, columns = linear_sum_assignment(overlap, maximize=True)
    return {int(found): int(true) for true, found in zip(rows, columns, strict=True) if overlap[true, found] > 0}


def _pairs(count: NDArray) -> NDArray:
    return count * (count - 1) / 2


def _intersection_over_union(table: NDArray) -> NDArray[np.float64]:
    union = table.sum(-1, keepdims=True) + table.sum(-2, keepdims=True) - table
    return (table / np.maximum(union, 1))[..., 1:, 1:]
