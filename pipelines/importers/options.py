"""The options of `lcm import`. Importing this module imports neither torch nor Ray."""

from typing import Literal

from lcm.data.frames.options import TableOptions


class Options(TableOptions):
    images: str | None = None
    """The folder of images, if it is not found by itself."""
    masks: str | None = None
    """The folder of mask images, each named as its image is."""
    split: str | None = None
    """The one split to import, such as val (default: all)."""
    frame: Literal["stored", "upright"] | None = None
    """Whether regions were drawn before an image's EXIF turn (stored) or after it (upright), if that is misjudged."""
    boxes: Literal["xywh", "xyxy", "cxcywh"] | None = None
    """How an image folder's metadata writes a box: xywh, xyxy or cxcywh (default: xywh, in pixels)."""
    crowds: Literal["keep", "drop"] | None = None
    """Keep or drop all that COCO's iscrowd marks (default: drop crowds, and keep single objects' masks)."""
