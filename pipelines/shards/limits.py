"""Limits on size. Each is checked before the memory is taken."""

from pydantic import PositiveFloat, PositiveInt

from lcm.section import Section


class Limits(Section):
    max_pixels: PositiveInt = 64_000_000
    """Most pixels in one stored image or mask."""
    max_member_mb: PositiveFloat = 256
    """Largest image or mask member of a shard, also once it is decompressed. JSON may take a sixteenth of this."""
    max_objects: PositiveInt = 255
    """Most objects in one scene."""
    max_attributes: PositiveInt = 256
    """Most attribute names of objects, and of scenes, in the whole data set."""
    max_words: PositiveInt = 4096
    """Most labels, and most different words of one attribute."""

    @property
    def member_bytes(self) -> int:
        return int(self.max_member_mb * 2**20)
