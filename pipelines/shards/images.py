"""Images and masks from their bytes, and back."""

import io
import math
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from pipelines.shards.problems import Damage

Size = tuple[int, int]
"""Height and width."""

_PNG, _NPY = b"\x89PNG\r\n\x1a\n", b"\x93NUMPY"
_PNG_END = b"IEND\xaeB`\x82"
_SMALL_PIXELS = 2**20
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_ORIENTATION, _SIDEWAYS = 0x0112, (5, 6, 7, 8)
_ASPECT_SLACK = 0.02
"""How far resizing an image to whole pixels may change its aspect."""


class Picture(NamedTuple):
    pixels: NDArray[np.uint8]  # [H, W, 3]
    original: Size


def decode_image(data: bytes, size: Size | None, max_pixels: int) -> Picture:
    """8-bit RGB, upright, over white, stretched to `size`. A JPEG is decoded at no more than the scale needed."""
    try:
        if data.startswith(_PNG):
            width, height = struct.unpack_from(">II", data, 16)
            original = check_pixels((height, width), max_pixels)
            if data.rfind(_PNG_END) < 0:
                raise Damage("the image is cut short")
            pixels = imagecodecs.png_decode(_inflated(data, original))
        elif data.startswith(_NPY):
            pixels = _one_frame(_load_array(data))
            original = check_pixels(pixels.shape[:2], max_pixels)
        else:
            pixels, original = _decode_other(data, size, max_pixels)
    except (imagecodecs.PngError, struct.error, ValueError) as error:
        raise Damage(f"the image is broken: {error}") from None
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        pixels = _as_rgb(pixels)
    return Picture(pixels if size is None or pixels.shape[:2] == size else resize(pixels, size), original)


def decode_mask(data: bytes, max_pixels: int) -> NDArray[np.int32]:
    """Instance ids [H, W], with 0 for the background, from an image of ids or a stack of one plane per entity."""
    if data.startswith(_NPY):
        mask = _load_array(data)
        mask = mask[..., 0] if mask.ndim > 2 and mask.shape[-1] == 1 else mask
        if mask.ndim not in (2, 3):
            raise Damage(f"a mask cannot have the shape {mask.shape}")
        check_pixels(mask.shape[-2:], max_pixels)
        return (mask if mask.ndim == 2 else _ids_of_planes(mask)).astype(np.int32)
    with open_image(data, max_pixels) as image:
        mask = np.asarray(image)
    if mask.ndim == 3 and mask.shape[2] > 2 and (mask[..., 1:3] != mask[..., :1]).any():
        raise Damage("the mask is coloured; it must hold 0 for the background and i + 1 for object i")
    return (mask if mask.ndim == 2 else mask[..., 0]).astype(np.int32)


def resize_ids(ids: NDArray[Any], size: Size) -> NDArray[Any]:
    """Instance ids at another size of the same aspect, by the nearest pixel centre."""
    if ids.shape == size:
        return ids
    if not same_aspect(ids.shape[:2], size):
        raise Damage(f"the mask has {size_text(ids.shape[:2])} pixels, but the image has {size_text(size)}")
    rows, columns = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(ids.shape, size, strict=True))
    return ids[rows[:, None], columns]


def same_aspect(first: Size, second: Size) -> bool:
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=_ASPECT_SLACK)


def size_text(size: Size) -> str:
    return f"{size[1]}×{size[0]}"


def encode_png(pixels: NDArray[Any]) -> bytes:
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=4))


def encode_ids(ids: NDArray[Any]) -> bytes:
    """Instance ids as a PNG file. Their long runs need no filter and little effort."""
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(ids), level=1, filter=imagecodecs.PNG.FILTER.NONE))


def check_pixels(size: tuple[int, ...], max_pixels: int) -> Size:
    height, width = size
    if not 0 < height * width <= max_pixels:
        raise Damage(f"{width}×{height} pixels are not within the limit data.max_pixels = {max_pixels:,}")
    return height, width


def _inflated(png: bytes, size: Size) -> bytes:
    """The same small PNG without compression. Inflating is half of libpng's time, and libdeflate is twice as fast.

    Anything irregular is returned as it is, for libpng to judge.
    """
    if size[0] * size[1] > _SMALL_PIXELS:
        return png
    start = at = png.find(b"IDAT") - 4
    pieces = []
    while at > 0 and png[at + 4 : at + 8] == b"IDAT":
        end = at + 8 + int.from_bytes(png[at : at + 4])
        if imagecodecs.deflate_crc32(png[at + 4 : end]) != int.from_bytes(png[end : end + 4]):
            return png
        pieces.append(png[at + 8 : end])
        at = end + 4
    try:
        rows = imagecodecs.deflate_decode(b"".join(pieces), out=size[0] * (4 * size[1] + 1))
    except imagecodecs.DeflateError:
        return png
    chunk = b"IDAT" + imagecodecs.deflate_encode(rows, level=0)
    checksum = imagecodecs.deflate_crc32(chunk)
    return b"".join([png[:start], (len(chunk) - 4).to_bytes(4), chunk, checksum.to_bytes(4), png[at:]])


@contextmanager
def open_image(data: bytes, max_pixels: int) -> Iterator[ImageFile.ImageFile]:
    """An image of a known format and a bounded size, not yet decoded. What goes wrong with it raises `Damage`."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            check_pixels((image.height, image.width), max_pixels)
            yield image
    except UnidentifiedImageError:
        raise Damage("this is not an image") from None
    except Image.DecompressionBombError:
        raise Damage("the image has too many pixels; see data.max_pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise Damage(f"the image is broken: {error}") from None


def _decode_other(data: bytes, size: Size | None, max_pixels: int) -> tuple[NDArray[Any], Size]:
    with open_image(data, max_pixels) as image:
        orientation = image.getexif().get(_ORIENTATION, 1)
        sideways = orientation in _SIDEWAYS
        original = image.size if sideways else (image.height, image.width)
        image.decodermaxblock = len(data)  # libjpeg takes its fast path only while it has plenty of input.
        if size:
            image.draft("RGB", size if sideways else (size[1], size[0]))
        upright = image if orientation == 1 else ImageOps.exif_transpose(image)
        plain = upright.mode in ("RGB", "RGBA", "L", "F") or upright.mode.startswith("I;16")
        return np.asarray(upright if plain else upright.convert("RGBA")), original


def _load_array(data: bytes) -> NDArray[Any]:
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # numpy parses the header as Python, so almost anything can come out.
        raise Damage(f"the array is broken: {error}") from None
    if array.dtype.kind not in "buif" or not array.size:
        raise Damage(f"an array of {array.dtype} with the shape {array.shape} is no image")
    return array


def _one_frame(array: NDArray[Any]) -> NDArray[Any]:
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    if array.ndim == 3 and array.shape[2] > 4 and len(array) <= 4:
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or array.shape[2:] > (4,):
        raise Damage(f"an array with the shape {array.shape} is not one image")
    return array


def _as_rgb(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:
        pixels = (pixels >> 8).astype(np.uint8)
    elif pixels.dtype != np.uint8:
        if not 0 <= pixels.min() <= pixels.max() <= 255:
            raise Damage("the pixels are neither between 0 and 1 nor between 0 and 255")
        fractions = pixels.dtype.kind in "bf" and pixels.max() <= 1
        pixels = np.rint(pixels * (255.0 if fractions else 1.0)).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if image.mode.endswith("A") and pixels[..., -1].min() < 255:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def resize(pixels: NDArray[np.uint8], size: Size) -> NDArray[Any]:
    import cv2  # Data that is already the right size does not pay for the import.

    cv2.setNumThreads(0)
    shrinks = size[0] <= pixels.shape[0] and size[1] <= pixels.shape[1]
    return cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def _ids_of_planes(planes: NDArray[Any]) -> NDArray[Any]:
    """Planes that leave no pixel out begin with the background. A single plane already holds ids, or 0 and 255."""
    if len(planes) == 1:
        return planes[0] > 0 if np.isin(planes, (0, 255)).all() else planes[0]
    covered = planes.any(axis=0)
    return planes.argmax(axis=0) if covered.all() else (planes.argmax(axis=0) + 1) * covered
