"""An image's annotations in one form for all formats, and their geometry in pixels of the upright image."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipelines import storage
from pipelines.importers.base import LIMITS
from pipelines.importers.pictures import Header
from pipelines.importers.segments import Corners, MaskFile, bounds, paint, read_ids, renumber
from pipelines.shards.images import Size, resize_ids, same_aspect, size_text
from pipelines.shards.problems import Damage

SHARES: Size = (1, 1)
"""The stated size of annotations whose coordinates are shares of the image."""

_TURNS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}
"""By EXIF orientation, the steps from the stored image to the upright one: transpose, mirror x, mirror y."""


class Instance(NamedTuple):
    """One annotated object, in the annotations' own coordinates."""

    item: dict[str, Any]
    """Its label, attributes and track, as in a scene's JSON."""
    box: Corners | None = None
    segmentation: list[NDArray[np.float64]] | dict[str, Any] | int | None = None
    """Polygons as corners [N, 2], COCO's run lengths, or an id in the scene's mask file."""
    keypoints: Mapping[str, tuple[float, float] | None] = {}


class Annotated(NamedTuple):
    """One image with its annotations."""

    name: str
    where: str
    """For messages."""
    image: storage.File
    instances: Sequence[Instance] | None
    """None if each id of `mask` is an object, of which `items` may say more."""
    size: Size | None = None
    """The size that the annotations state for the image."""
    mask: MaskFile | None = None
    split: str = ""
    fields: Mapping[str, Any] = {}
    """The scene's JSON, other than `objects`."""
    items: Mapping[int, dict[str, Any]] = {}


class Frame(NamedTuple):
    """The pixel grid that annotations were drawn on."""

    size: Size
    scale: tuple[float, float]
    """Pixels per unit of the annotations, in x and y."""
    orientation: int
    """The EXIF turn that makes it upright."""

    def clip(self, box: Corners) -> Corners | None:
        """The part of a box that is on the image, in the grid's pixels."""
        if not all(map(math.isfinite, box)):
            raise Damage("a box has a coordinate that is not a number")
        left, right = sorted(min(max(x * self.scale[0], 0), self.size[1]) for x in box[::2])
        top, bottom = sorted(min(max(y * self.scale[1], 0), self.size[0]) for y in box[1::2])
        return (left, top, right, bottom) if left < right and top < bottom else None

    def turn_point(self, x: float, y: float) -> tuple[float, float]:
        transpose, mirror_x, mirror_y = _TURNS.get(self.orientation, (0, 0, 0))
        x, y, height, width = (y, x, *self.size[::-1]) if transpose else (x, y, *self.size)
        return width - x if mirror_x else x, height - y if mirror_y else y

    def turn_box(self, box: Corners) -> list[float]:
        """From corners on the grid to [x, y, width, height] on the upright image."""
        (x0, y0), (x1, y1) = self.turn_point(*box[:2]), self.turn_point(*box[2:])
        return [_tidy(value) for value in (min(x0, x1), min(y0, y1), abs(x1 - x0), abs(y1 - y0))]

    def turn_mask(self, ids: NDArray[Any]) -> NDArray[Any]:
        transpose, mirror_x, mirror_y = _TURNS.get(self.orientation, (0, 0, 0))
        return (ids.T if transpose else ids)[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]


def frame_of(scene: Annotated, header: Header, upright: bool) -> Frame:
    """Annotations for a resized copy of the image are scaled. Those for another aspect are refused."""
    size = header.upright if upright else header.stored
    if scene.size == SHARES:
        scale: tuple[float, float] = size[::-1]
    elif scene.size is None or same_aspect(scene.size, header.stored) or same_aspect(scene.size, header.upright):
        scale = (max(size) / max(scene.size or size),) * 2
    else:
        stated, actual = size_text(scene.size), size_text(size)
        raise Damage(f"the annotations are for {stated} pixels, but {scene.image.url} has {actual}")
    return Frame(size, scale, 1 if upright else header.orientation)


def place(scene: Annotated, frame: Frame) -> tuple[list[dict[str, Any]], NDArray[Any] | None]:
    """The objects of the scene's JSON, and their instance ids [H, W] if any has a mask, on the upright image."""
    instances, ids = _rasterise(scene, frame)
    tight = bounds(ids, len(instances)) if ids is not None and not all(each.box for each in instances) else None
    objects = []
    for index, (item, given, _, keypoints) in enumerate(instances):
        box = frame.clip(given) if given else tight and tight[index]
        attributes = dict(item.get("attributes", {}))
        for name, point in keypoints.items():
            turned = point and frame.turn_point(point[0] * frame.scale[0], point[1] * frame.scale[1])
            attributes[f"{name}_x"], attributes[f"{name}_y"] = map(_tidy, turned) if turned else (None, None)
        parts = item | {"box": box and frame.turn_box(box), "attributes": attributes}
        objects.append({name: part for name, part in parts.items() if part not in (None, {})})
    return objects, None if ids is None else frame.turn_mask(ids)


def check_count(objects: int) -> None:
    if objects > LIMITS.max_objects:
        raise Damage(f"{objects:,} objects are over the limit of {LIMITS.max_objects} in a scene")


def _rasterise(scene: Annotated, frame: Frame) -> tuple[Sequence[Instance], NDArray[Any] | None]:
    instances = scene.instances or []
    if scene.mask:
        ids = resize_ids(read_ids(scene.mask), frame.size)
        if scene.instances is None:
            instances = [Instance(scene.items.get(id, {}), None, id) for id in np.unique(ids).tolist() if id]
            check_count(len(instances))
        return instances, renumber(ids, [each.segmentation for each in instances if isinstance(each.segmentation, int)])
    shapes: list[Any] = [each.segmentation for each in instances]
    if not any(shapes):
        return instances, None
    size = next((tuple(shape["size"]) for shape in shapes if isinstance(shape, dict)), frame.size)
    scale = np.array(frame.scale) * size[0] / frame.size[0]
    shapes = [[(part * scale).ravel() for part in shape] if isinstance(shape, list) else shape for shape in shapes]
    return instances, resize_ids(paint(shapes, size), frame.size)


def _tidy(value: float) -> float:
    """To a thousandth of a pixel, and whole where it can be."""
    value = round(float(value), 3)
    return int(value) if value.is_integer() else value
