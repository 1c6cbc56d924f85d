"""Instance masks from COCO's polygons and run lengths, and from images of ids."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pycocotools import mask as rle
from scipy import ndimage

from pipelines import storage
from pipelines.importers.base import LIMITS, blaming, read_whole
from pipelines.shards.images import Size, check_pixels, open_image
from pipelines.shards.problems import Damage

Corners = tuple[float, float, float, float]
"""The left, top, right and bottom edges. Pixel (0, 0) spans 0 to 1."""

_PACKED_RUNS = re.compile(r"(?:[P-o]{0,6}[0-O])+")
_REACH = 10
"""How many image sizes away a polygon's corner may lie. Drawing takes memory in proportion to the outline."""
_VOID = 255
"""Among indexes, the pixels that nobody labelled, as in Pascal VOC and DAVIS."""
_WHITE = 2**24 - 1
_DARK, _LIGHT = 64, 192
"""Greys that still count as black and as white."""
_FEW_VALUES, _SOLID_SHARE = 8, 0.1
"""A mask with more values is checked for soft edges. A value is an object's if this share of its pixels begin a 2×2
block of it."""


class MaskFile(NamedTuple):
    """An image of ids: R + 256·G + 256²·B (`colours`), its grey levels, palette indexes or colours (`values`), or
    if it has one such value, the numbers of its connected components (`components`)."""

    file: storage.File
    coding: Literal["colours", "values", "components"] = "values"


def read_ids(mask: MaskFile) -> NDArray[Any]:
    """Ids [H, W], upright, with 0 for the background."""
    with blaming(mask.file.url), open_image(read_whole(mask.file), LIMITS.max_pixels) as stored:
        image = ImageOps.exif_transpose(stored)
        if mask.coding == "colours":
            return np.asarray(image.convert("RGBX")).view("<u4")[..., 0] & _WHITE
        ids = _without_soft_edges(_values(image), lossy=stored.format == "JPEG")
    values = np.setdiff1d(ids, 0)
    if len(values) > 1 and values[-1] == _VOID and values[-2] < _VOID - 1 and (image.mode == "P" or values[0] == 1):
        ids[ids == _VOID] = 0
    return ndimage.label(ids, np.ones((3, 3)))[0] if mask.coding == "components" and len(values) == 1 else ids


def _values(image: Image.Image) -> NDArray[np.int64]:
    """Grey levels, palette indexes or packed colours. Transparency is background, and so is white without black."""
    if len(image.getbands()) == 1:
        return np.array(image, np.int64)
    packed = np.asarray(image.convert("RGBA")).view("<u4")[..., 0].astype(np.int64)
    ids = np.where(packed > _WHITE, packed & _WHITE, 0)
    ids = ids if (ids == 0).any() else np.where(ids == _WHITE, 0, ids)
    return ids & 255 if (ids == (ids & 255) * 0x010101).all() else ids


def _without_soft_edges(ids: NDArray[np.int64], lossy: bool) -> NDArray[np.int64]:
    """Smoothing and JPEG add values that lie only along edges. Black and white is then cut at half brightness."""
    values, counts = np.unique(ids, return_counts=True)
    if len(values) == 1 or (not lossy and (len(values) <= _FEW_VALUES or values[-1] < _LIGHT)):
        return ids
    corner = ids[1:, 1:]
    alike = corner[(corner == ids[1:, :-1]) & (corner == ids[:-1, 1:]) & (corner == ids[:-1, :-1])]
    solid = np.bincount(np.searchsorted(values, alike), minlength=len(values)) > _SOLID_SHARE * counts
    if not lossy and 2 * solid.sum() >= len(values):
        return ids
    if not _LIGHT <= values[-1] <= 255 or (solid & (values > _DARK) & (values < _LIGHT)).any():
        raise Damage("smoothing or JPEG has mixed the ids at the mask's edges; save it as PNG, without smoothing")
    return (ids > 127).astype(np.int64)


def renumber(ids: NDArray[Any], kept: Sequence[int]) -> NDArray[np.uint8]:
    """i + 1 where `ids` holds `kept[i]`, and 0 elsewhere."""
    known, numbers = np.unique([0, *kept], return_index=True)
    places = np.searchsorted(known, ids).clip(max=len(known) - 1)
    return np.where(known[places] == ids, numbers[places], 0).astype(np.uint8)


def paint(segmentations: Sequence[Any], size: Size) -> NDArray[Any]:
    """Instance ids [H, W]. Where regions overlap, the smaller shows. An empty segmentation covers nothing."""
    check_pixels(size, LIMITS.max_pixels)
    ids = np.zeros(size[::-1], np.uint16)  # By columns, as runs are.
    areas = np.full(len(segmentations) + 1, np.inf)
    for number, segmentation in enumerate(segmentations, 1):
        if segmentation:
            inside = region(segmentation, size).T
            held = ids[inside]
            areas[number] = len(held)
            ids[inside] = np.where(areas[held] >= areas[number], number, held)
    return ids.T.astype(np.uint8) if len(segmentations) < 256 else ids.T


def region(segmentation: Any, size: Size) -> NDArray[np.bool_]:
    """The pixels [H, W] of one segmentation. pycocotools trusts its input, so that is checked first."""
    if not isinstance(segmentation, dict):
        polygons = [polygon for polygon in segmentation if len(polygon) >= 6]
        if not all(np.abs(polygon).max() < _REACH * max(size) for polygon in polygons):
            raise Damage("a polygon lies far outside the image")
        return rle.decode(rle.merge(rle.frPyObjects(polygons, *size))) > 0 if polygons else np.zeros(size, bool)
    counts = segmentation["counts"]
    text = isinstance(counts, str)
    whole = _PACKED_RUNS.fullmatch(counts) if text else sum(counts) == size[0] * size[1] and min(counts) >= 0
    if whole and tuple(segmentation["size"]) == size:
        inside = rle.decode(segmentation if text else rle.frPyObjects(segmentation, *size))
        if not text or rle.encode(inside)["counts"].decode() == counts:
            return inside > 0
    raise Damage(f"a mask's run lengths do not add up to the image's {size[1]}×{size[0]} pixels")


def bounds(ids: NDArray[Any], count: int) -> list[Corners | None]:
    """The tight box of each of the ids 1 to `count`; None where it has no pixel."""
    found = ndimage.find_objects(ids, count) if count else []
    return [spans and (spans[1].start, spans[0].start, spans[1].stop, spans[0].stop) for spans in found]


def outline_bounds(polygons: Sequence[NDArray[np.float64]]) -> Corners:
    """The tight box of polygons, each given as corners [N, 2]."""
    corners = np.concatenate(polygons)
    return (*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist())
