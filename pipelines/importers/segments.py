"""COCO's segmentations: polygons, and run lengths as numbers or as text."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as rle

from pipelines.importers.base import LIMITS
from pipelines.shards.images import Size, check_pixels
from pipelines.shards.problems import Damage

_PACKED_RUNS = re.compile(r"(?:[P-o]{0,6}[0-O])+")
_REACH = 10
"""How many image sizes away a polygon's corner may lie. Drawing takes memory in proportion to the outline."""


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
    """The pixels [H, W] of one segmentation. pycocotools trusts its input, so that is checked first."""
    if not isinstance(segmentation, dict):
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        if not all(abs(value) < _REACH * max(size) for polygon in polygons for value in polygon):
            raise Damage("a polygon lies far outside the image")
        polygons = [polygon for polygon in polygons if len(polygon) >= 6]
        return rle.decode(rle.merge(rle.frPyObjects(polygons, *size))) > 0 if polygons else np.zeros(size, bool)
    counts = segmentation["counts"]
    text = isinstance(counts, str)
    whole = _PACKED_RUNS.fullmatch(counts) if text else sum(counts) == size[0] * size[1] and min(counts) >= 0
    if whole and tuple(segmentation["size"]) == size:
        inside = rle.decode(segmentation if text else rle.frPyObjects(segmentation, *size))
        if not text or rle.encode(inside)["counts"].decode() == counts:
            return inside > 0
    raise Damage(f"a mask's run lengths do not add up to the image's {size[1]}×{size[0]} pixels")
