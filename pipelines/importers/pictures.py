"""Image files on their way into a shard."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, ImageOps

from lcm.data.frames.keys import make_key
from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.base import LIMITS, blaming
from pipelines.shards.images import Size, decode_image, encode_png, open_image
from pipelines.shards.problems import Damage
from pipelines.shards.reader import IMAGE_TYPES

READERS = 8
"""Threads that read files at once."""

_ENDINGS = tuple(f".{kind}" for kind in (*IMAGE_TYPES, "bmp", "gif", "tif", "tiff"))
_HEADER_BYTES = 2**17
"""Holds a JPEG's EXIF block, which is at most 64 kB, and its size."""


class Header(NamedTuple):
    stored: Size
    orientation: int
    """EXIF's: 1 is upright, 2 to 4 are mirrored or upside down, and 5 to 8 lie sideways."""

    @property
    def upright(self) -> Size:
        return self.stored[::-1] if self.orientation >= 5 else self.stored


def is_image(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


def image_keys(names: Sequence[str]) -> list[str]:
    """Names without their endings, unless `a.png` and `a.jpg` would then be one scene."""
    stems = [make_key(name.rpartition(".")[0] if is_image(name) else name) for name in names]
    return stems if len(set(stems)) == len(stems) else [make_key(name) for name in names]


def read_header(file: storage.File) -> Header:
    """Without decoding, and from the start of the file where that is enough."""
    with suppress(Damage):
        if file.url.lower().endswith((".jpg", ".jpeg", ".png")):
            return _header(storage.read(file.url, 0, min(file.size, _HEADER_BYTES)))
    with blaming(file.url):
        return _header(_read(file))


def load_images(files: Sequence[storage.File | None]) -> Iterator[tuple[bytes | None, str]]:
    """`load_image` of each file, several at a time."""
    with ThreadPoolExecutor(READERS) as pool:
        yield from pool.map(lambda file: load_image(file) if file else (None, ""), files)


def _header(data: bytes) -> Header:
    with open_image(data, LIMITS.max_pixels) as image:
        # Pillow decodes a whole PNG to look for a tag after its pixels, and gives a TIFF's size as upright.
        tagged = image.format != "PNG" or "exif" in image.info
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if tagged else 1
        header = Header((image.height, image.width), orientation if orientation in range(1, 9) else 1)
        return header._replace(stored=header.upright) if image.format == "TIFF" else header


def _read(file: storage.File) -> bytes:
    if file.size > LIMITS.member_bytes:
        raise InputError(f"{file.url}: the image is over {LIMITS.max_member_mb:g} MB")
    return storage.read(file.url)


def load_image(file: storage.File) -> tuple[bytes, str]:
    """The bytes, checked and unchanged, and their type. A type that shards do not hold becomes PNG."""
    data, ending = _read(file), file.url.rpartition(".")[2].lower()
    with blaming(file.url):
        if data[1:4] == b"PNG" and b"eXIf" in data and _header(data).orientation != 1:  # Shards' PNGs are upright.
            with open_image(data, LIMITS.max_pixels) as image:
                return encode_png(np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))), "png"
        picture = decode_image(data, (8, 8) if ending in IMAGE_TYPES else None, LIMITS.max_pixels)
    return (data, ending) if ending in IMAGE_TYPES else (encode_png(picture.pixels), "png")
