"""COCO's segmentations: polygons, and run lengths as numbers or as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.importers.base import LIMITS
from pipelines.shards.images import Size, check_pixels
from pipelines.shards.problems import Damage


def paint(segmentations: Sequence[Any], size: Size) -> NDArray[Any]:
    """Instance ids. Where regions overlap, the smaller shows."""
    check_pixels(size, LIMITS.max_pixels)
    ids = np.zeros(size, np.uint8 if len(segmentations) < 256 else np.uint16)
    areas = np.full(len(segmentations) + 1, np.inf)
    for number, segmentation in enumerate(segmentations, 1):
        inside = region(segmentation, size)
        areas[number] = inside.sum()
        held = ids[inside]
        ids[inside] = np.where(areas[held] >= areas[number], number, held)
    return ids


def region(segmentation: Any, size: Size) -> NDArray[np.bool_]:
    if not isinstance(segmentation, dict):
        inside = np.zeros(size, bool)
        for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
            inside |= _fill(np.array(polygon, np.float64).reshape(-1, 2), size)
        return inside
    counts = segmentation["counts"]
    runs = _unpack_runs(counts) if isinstance(counts, str) else counts
    if tuple(segmentation["size"]) != size or sum(runs) != size[0] * size[1] or min(runs) < 0:
        raise Damage(f"a mask's run lengths do not add up to the image's {size[1]}×{size[0]} pixels")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size[::-1]).T


def _unpack_runs(text: str) -> list[int]:
    """Each character carries five bits, lowest first, and a flag for more. From the fourth on, a run is stored as its
    signed difference from the run two before."""
    runs: list[int] = []
    value = bits = 0
    for character in text:
        more, digit = divmod(ord(character) - ord("0"), 32)
        value += digit << bits
        bits += 5
        if more not in (0, 1) or bits > 40:
            raise Damage("a mask's run lengths are corrupt")
        if not more:
            signed = value - (1 << bits) if digit >= 16 else value
            runs.append(signed + (runs[-2] if len(runs) > 2 else 0))
            value = bits = 0
    return runs


def _fill(corners: NDArray[np.float64], size: Size) -> NDArray[np.bool_]:
    """The pixels whose centre has an odd number of the polygon's sides to its left."""
    height, width = size
    (x0, y0), (x1, y1) = corners.T, np.roll(corners, -1, axis=0).T
    centres = np.arange(height)[:, None] + 0.5
    rows, sides = np.nonzero((y0 <= centres) != (y1 <= centres))
    crossings = x0[sides] + (rows + 0.5 - y0[sides]) * (x1 - x0)[sides] / (y1 - y0)[sides]
    flips = np.zeros((height, width + 1), bool)
    np.logical_xor.at(flips, (rows, np.floor(crossings + 0.5).clip(0, width).astype(np.int64)), True)
    return np.logical_xor.accumulate(flips, axis=1)[:, :width]
