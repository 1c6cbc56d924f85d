"""Measuring the boxes or masks of one image, at its own resolution. This needs numpy and no torch."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lcm.perception.regions import thresholds

Boxes = NDArray[np.float64]
"""[N, 4]: x, y, width and height in pixels; NaN for an object without a box."""


class Regions[Array](NamedTuple):
    """The parts of the last axis of `Scenes.regions`. Lengths are in pixels, and an object with no region has NaN."""

    box: Array  # [..., 4]: as given, or else around the mask
    frame: Array  # [..., 2]: the image's width and height
    colour: Array  # [..., 3]: the median red, green and blue, from 0 to 1
    blocked: Array  # [..., 4]: 1 if the object may go on unseen to the left, above, to the right, or below
    area: Array  # [...]: of the mask; NaN without one
    mixed: Array  # [...]: 1 if the colour may be another object's

    @classmethod
    def of(cls, packed: Any) -> Self:
        """Views of an array or a tensor [..., FIELDS]."""
        return cls(*(packed[..., part] for part in (slice(0, 4), slice(4, 6), slice(6, 9), slice(9, 13), 13, 14)))


FIELDS = 15


def measure(pixels: NDArray[np.uint8], boxes: Boxes, instances: NDArray[Any] | None) -> NDArray[np.float64]:
    """[N, FIELDS] from an image [H, W, 3], and instance ids [H, W] that are 0 or i + 1 for object i.

    Colour is the median of each channel over the mask's interior, or else over the middle of the box.

    >>> pixels, instances = np.full((4, 8, 3), 255, np.uint8), np.zeros((4, 8), int)
    >>> instances[1:3, 5:] = 1
    >>> regions = Regions.of(measure(pixels, np.full((1, 4), np.nan), instances))
    >>> regions.box.tolist(), regions.blocked.tolist()
    ([[5.0, 1.0, 3.0, 2.0]], [[0.0, 0.0, 1.0, 0.0]])
    """
    packed = np.full((len(boxes), FIELDS), np.nan)
    regions = Regions[NDArray[np.float64]].of(packed)
    tight = np.full_like(boxes, np.nan) if instances is None else mask_boxes(instances, len(boxes))
    regions.box[:], regions.frame[:] = np.where(np.isnan(boxes), tight, boxes), pixels.shape[1::-1]
    edges, mask_edges = corners(regions.box), corners(tight)
    at_border = np.abs(edges - [0, 0, *pixels.shape[1::-1]]) <= thresholds.SLACK
    padded = None if instances is None else np.pad(instances, 1, constant_values=instances.max() + 1)
    for index in np.flatnonzero(~np.isnan(edges[:, 0])).tolist():
        if padded is None or np.isnan(tight[index, 0]):
            regions.blocked[index] = at_border[index]
            shown, regions.mixed[index] = _box_pixels(pixels, edges, index)
        else:
            left, top, right, bottom = mask_edges[index].astype(int)
            own, interior, blocked = _outline(padded[top : bottom + 2, left : right + 2], index + 1)
            # A box that reaches beyond its mask already includes what is hidden.
            regions.blocked[index] = blocked & (np.abs(edges[index] - mask_edges[index]) <= thresholds.SLACK)
            regions.area[index], regions.mixed[index] = own.sum(), False
            step = _stride(own.size)
            chosen = next((part for part in (interior[::step, ::step], own[::step, ::step]) if part.any()), None)
            crop = pixels[top:bottom, left:right]
            shown = crop[own] if chosen is None else crop[::step, ::step][chosen]
        if len(shown):
            regions.colour[index] = np.partition(shown, len(shown) // 2, axis=0)[len(shown) // 2] / 255
    return packed


def mask_boxes(instances: NDArray[Any], count: int) -> Boxes:
    """The tight box of each of the ids 1 to `count`."""
    from scipy import ndimage  # Data without masks does not pay for the import.

    boxes = np.full((count, 4), np.nan)
    for index, spans in enumerate(ndimage.find_objects(instances, count) if count else ()):
        if spans:
            rows, columns = spans
            boxes[index] = columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start
    return boxes


def paint_boxes(boxes: Boxes, size: tuple[int, int]) -> NDArray[np.uint16]:
    """Instance ids [H, W] that fill each box, with the smaller in front."""
    instances = np.zeros(size, np.uint16)
    for index in np.argsort(-boxes[:, 2] * boxes[:, 3], kind="stable"):
        if not np.isnan(boxes[index, 0]):
            instances[_window(corners(boxes[index]), size)] = index + 1
    return instances


def corners(boxes: Boxes) -> NDArray[np.float64]:
    """[..., 4]: left, top, right and bottom."""
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], -1)


def _outline(window: NDArray[Any], own_id: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_], NDArray[np.bool_]]:
    """From ids [h + 2, w + 2] around a mask: its pixels and its interior [h, w], and its blocked sides [4].

    A side is blocked if each of the mask's pixels on it touches another object or the border.
    """
    own = window == own_id
    other = (window != 0) & ~own
    interior = own[1:-1, 1:-1] & own[:-2, 1:-1] & own[2:, 1:-1] & own[1:-1, :-2] & own[1:-1, 2:]
    beside = other[:, :-2] | other[:, 1:-1] | other[:, 2:]
    free = own[1:-1, 1:-1] & ~(beside[:-2] | beside[1:-1] | beside[2:])
    return own[1:-1, 1:-1], interior, ~np.array([free[:, 0].any(), free[0].any(), free[:, -1].any(), free[-1].any()])


def _box_pixels(pixels: NDArray[np.uint8], edges: NDArray[np.float64], index: int) -> tuple[NDArray[np.uint8], bool]:
    """[P, 3] from the middle of a box, outside the other boxes if enough of it is; and whether it is not."""
    rows, columns = _window(edges[index], pixels.shape[:2])
    step = _stride((rows.stop - rows.start) * (columns.stop - columns.start))
    crop = pixels[rows, columns][::step, ::step]
    if not crop.size:
        return crop.reshape(0, 3), True
    y, x = (np.arange(span.start, span.stop, step) + 0.5 for span in (rows, columns))
    down, across = ((line - line.mean()) / (len(line) * step / 2) for line in (y, x))
    core = down[:, None] ** 2 + across**2 <= thresholds.CORE**2
    areas = (edges[:, 2:] - edges[:, :2]).prod(1)
    others = edges[(areas < thresholds.SURROUNDING * areas[index]) & (np.arange(len(edges)) != index)].T[..., None]
    in_rows, in_columns = (others[1] < y) & (y < others[3]), (others[0] < x) & (x < others[2])
    clear = core & (in_rows.T.astype(np.float32) @ in_columns.astype(np.float32) == 0)
    mixed = clear.sum() < thresholds.LEAST_CLEAR * core.sum()
    return crop[core if mixed else clear], bool(mixed)


def _window(edges: NDArray[np.float64], size: tuple[int, ...]) -> tuple[slice, slice]:
    """The rows and columns of a box, to the nearest pixel and at least one, within the image."""
    first = np.floor(edges[:2] + 0.5)
    limits = np.stack([first, np.maximum(np.floor(edges[2:] + 0.5), first + 1)]).clip(0, size[::-1]).astype(int)
    return slice(*limits[:, 1].tolist()), slice(*limits[:, 0].tolist())


def _stride(pixels: int) -> int:
    return max(math.isqrt(pixels // thresholds.COLOUR_PIXELS), 1)
