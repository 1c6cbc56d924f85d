import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from pipelines.shards.images import decode_image, decode_mask
from pipelines.shards.problems import Damage

LIMIT = 10**6
GREY = np.random.default_rng(0).integers(0, 256, (6, 10), np.uint8)
RGB = np.repeat(GREY[..., None], 3, axis=2)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def test_every_form_of_an_image_gives_the_same_pixels(handmade):
    image = Image.fromarray(GREY)
    forms = [handmade.image(image.convert(mode)) for mode in ("RGB", "RGBA", "L", "LA", "P")]
    forms += [imagecodecs.png_encode(pixels.astype(np.uint16) * 257) for pixels in (GREY, RGB)]
    forms += [handmade.image(RGB, "WEBP", lossless=True), handmade.image(GREY.astype(np.uint16) * 257, "TIFF")]
    forms += [
        npy(array) for array in (RGB, RGB / 255, RGB[None], RGB.transpose(2, 0, 1), GREY[..., None], RGB.astype(int))
    ]
    for data in forms:
        np.testing.assert_array_equal(decode_image(data, None, LIMIT).pixels, RGB)


def test_a_png_of_several_chunks_agrees_with_pillow(handmade):
    pixels = handmade.pixels(0, (200, 300))
    assert handmade.image(pixels).count(b"IDAT") > 1
    np.testing.assert_array_equal(decode_image(handmade.image(pixels), None, LIMIT).pixels, pixels)


def test_few_bits_and_transparency_agree_with_pillow(handmade):
    palette = Image.fromarray(handmade.pixels(0)).quantize(4)
    translucent = Image.fromarray(np.dstack([RGB, GREY[::-1]]))
    for data in (
        handmade.image(GREY > 128),
        handmade.image(palette, bits=2),
        handmade.image(palette, transparency=1),
        handmade.image(translucent),
    ):
        image = Image.open(io.BytesIO(data)).convert("RGBA")
        expected = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
        np.testing.assert_array_equal(decode_image(data, None, LIMIT).pixels, expected)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_reduced_jpeg_is_upright_and_close_to_a_full_decode(handmade, orientation):
    smooth = Image.fromarray(handmade.pixels(0, (6, 8))).resize((640, 480), Image.Resampling.BICUBIC)
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = smooth.rotate(-90, expand=True) if orientation == 6 else smooth
    size = (upright.height // 10, upright.width // 10)
    picture = decode_image(handmade.image(smooth, "JPEG", quality=95, exif=exif), size, LIMIT)
    assert picture.original == (upright.height, upright.width)
    assert np.abs(picture.pixels - np.asarray(upright.reduce(10), float)).mean() < 2


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_a_cut_image_is_refused(handmade, kind):
    data = handmade.image(handmade.pixels(0, (48, 64)), kind)
    for cut in range(0, len(data) - 20, 37):
        with pytest.raises(Damage):
            decode_image(data[:cut], (12, 16), LIMIT)


def test_a_changed_png_is_refused(handmade):
    data = handmade.image(handmade.pixels(0))
    for at in range(8, len(data) - 12, 5):
        with pytest.raises(Damage):
            decode_image(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :], None, LIMIT)


def test_the_header_alone_shows_too_many_pixels(handmade):
    data = handmade.image(RGB)
    with pytest.raises(Damage, match=r"90000×70000 pixels .* data\.max_pixels"):
        decode_image(data[:16] + struct.pack(">II", 90000, 70000) + data[24:], None, LIMIT)
    with pytest.raises(Damage, match=r"data\.max_pixels"):
        decode_image(handmade.image(RGB, "JPEG"), None, 59)


def test_a_pickled_array_is_not_loaded():
    with pytest.raises(Damage, match="allow_pickle"):
        decode_image(npy(np.array([{}])), None, LIMIT)


def test_every_form_of_a_mask_gives_the_same_ids(handmade):
    ids = GREY % 4
    palette = Image.fromarray(ids)
    palette.putpalette(range(255, 243, -1))
    planes = (ids == np.arange(4)[:, None, None])[..., None] * np.uint8(255)
    for data in (
        *map(handmade.image, (ids, palette, ids.astype(np.uint16), np.dstack([ids] * 3))),
        *map(npy, (planes, planes[1:], ids[None, ..., None], ids)),
    ):
        np.testing.assert_array_equal(decode_mask(data, LIMIT), ids)
