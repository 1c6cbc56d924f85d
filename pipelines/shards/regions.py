"""A scene's boxes and given masks, checked against its image and measured."""

import math
import reprlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcm.perception.regions.measurement import measure, paint_boxes
from pipelines.shards.images import Size, resize_ids, size_text
from pipelines.shards.limits import Limits
from pipelines.shards.problems import Damage
from pipelines.shards.records import Record


class Measured(NamedTuple):
    record: Record
    """It lists the objects of the masks, if it listed none."""
    regions: NDArray[np.float64]  # [N, FIELDS]
    size: Size
    given: NDArray[Any] | None

    @property
    def instances(self) -> NDArray[Any]:
        """[H, W]: the given masks, over the filled boxes of the objects that have none."""
        boxes = self.regions[:, :4].copy()
        if self.given is None:
            ids = paint_boxes(boxes, self.size)
        else:
            boxes[np.bincount(self.given.ravel(), minlength=len(boxes) + 1)[1:] > 0] = np.nan
            ids = np.where(self.given > 0, self.given, paint_boxes(boxes, self.size))
        return ids.astype(np.min_scalar_type(len(boxes)))


def measure_scene(pixels: NDArray[np.uint8], record: Record, ids: NDArray[Any] | None, limits: Limits) -> Measured:
    """From the upright image [H, W, 3], and the ids of `KEY.instances.png` if there is one."""
    size = pixels.shape[0], pixels.shape[1]
    if ids is not None:
        ids = resize_ids(ids, size)
        last = int(ids.max())
        if ids.min() < 0 or last > (len(record.labels) if record.listed else limits.max_objects):
            listed = f"{len(record.labels)} objects are listed" if record.listed else "data.max_objects is less"
            raise Damage(f"the instance mask has the id {last}, but {listed}; it must hold i + 1 for object i")
        if not record.listed:
            ids = np.searchsorted(present := np.union1d(ids, [0]), ids)
            count = len(present) - 1
            record = record._replace(listed=True, labels=[None] * count, attributes=[{}] * count, boxes=[None] * count)
    boxes = np.array([_box(box, size) for box in record.boxes], np.float64).reshape(-1, 4)
    return Measured(record, measure(pixels, boxes, ids), size, ids)


def _box(box: Any, size: Size) -> list[float]:
    if box is None:
        return [math.nan] * 4
    try:
        x, y, width, height = numbers = [float(number) for number in (box if isinstance(box, list) else ())]
    except (TypeError, ValueError):
        raise Damage(f"a `box` must be [x, y, width, height] in pixels, but here is {reprlib.repr(box)}") from None
    if not all(map(math.isfinite, numbers)) or min(width, height) < 0:
        raise Damage(f"the box {box} is not [x, y, width, height], with no side below 0")
    if x - width > size[1] or y - height > size[0] or x + 2 * width < 0 or y + 2 * height < 0:
        raise Damage(f"the box {box} lies far outside the image of {size_text(size)} pixels")
    if min(x, y) > 0 and max(numbers) < 1:
        raise Damage(f"the box {box} is in shares of the image; give it in pixels")
    return numbers
