"""The options of `lcm import`. Importing this module imports neither torch nor Ray."""

from lcm.data.frames.options import TableOptions


class Options(TableOptions):
    images: str | None = None
    """The folder of images, if it is not found by itself."""
