"""Whether annotations were drawn on an image as it is stored, or as its EXIF tag turns it.

Annotation tools do either, and the size that they state does not always tell which.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lcm.errors import InputError
from pipelines.importers.base import LIMITS, blaming
from pipelines.importers.pictures import Header, load_image, read_header
from pipelines.importers.regions import SHARES, Annotated, frame_of, place
from pipelines.shards.images import decode_image, same_aspect

_FAR_OFF, _SOMEWHAT_OFF = 0.25, 0.05
"""Overhang, in image sides, that no careless box explains: in one image alone, and summed over a data set."""
_COMPARED_IMAGES, _COMPARED_SIDE = 64, 256
_CLEARLY_MORE = 2.0
"""Summed log ratio of contrast per √objects at which the pixels decide. Chance gives a spread of about 1."""
_NOISE = 4.0
"""A colour distance that compression alone can cause."""


def drawn_upright(scenes: Sequence[Annotated], headers: Sequence[Header]) -> list[bool]:
    """For each scene. Regions that plainly fit only one of the two grids decide for their image. One tool is taken to
    have made the others, so their evidence is pooled: the contrast between boxes and their surroundings, else the fit
    of all regions, else the stated size. YOLO's convention is upright; the other formats have none."""
    turned = {
        at: (scene, header)
        for at, (scene, header) in enumerate(zip(scenes, headers, strict=True))
        if header.orientation != 1 and (scene.instances or scene.mask)
    }
    misfits = {at: _misfit(*pair, upright=False) - _misfit(*pair, upright=True) for at, pair in turned.items()}
    unsure = [turned[at] for at, misfit in misfits.items() if abs(misfit) <= _FAR_OFF]
    fit = sum(misfits.values())
    votes = _contrast_vote(unsure) or fit * (abs(fit) > _SOMEWHAT_OFF) or sum(_size_vote(*pair) for pair in unsure)
    if unsure and not votes and unsure[0][0].size != SHARES:
        raise InputError(
            f"{unsure[0][0].image.url}: its EXIF tag turns this image, and nothing tells whether it was annotated "
            "before the turn or after; give --frame stored or --frame upright"
        )
    return [misfits[at] > 0 if abs(misfits.get(at, 0)) > _FAR_OFF else votes >= 0 for at in range(len(scenes))]


def _misfit(scene: Annotated, header: Header, upright: bool) -> float:
    """How far boxes hang over the grid, in image sides; 1 if a mask has another aspect."""
    with blaming(scene.where):
        (height, width), (across, down), _ = frame_of(scene, header, upright)
        instances = scene.instances or []
        masks = [each.segmentation["size"] for each in instances if isinstance(each.segmentation, dict)]
        masks += [read_header(scene.mask.file).upright] if scene.mask else []
        if not all(same_aspect(size, (height, width)) for size in masks):
            return 1.0
        reaches = [max(each.box[2] * across / width, each.box[3] * down / height) for each in instances if each.box]
    return min(max([1.0, *reaches]) - 1, 1.0)


def _size_vote(scene: Annotated, header: Header) -> int:
    size = scene.size or SHARES
    return same_aspect(size, header.upright) - same_aspect(size, header.stored)


def _contrast_vote(turned: Sequence[tuple[Annotated, Header]]) -> int:
    """+1 for upright, −1 for stored, 0 if the pixels do not tell."""
    ratios = []
    for scene, header in turned[:: len(turned) // _COMPARED_IMAGES + 1]:
        scale = min(1, _COMPARED_SIDE / max(header.upright))
        size = (max(1, round(header.upright[0] * scale)), max(1, round(header.upright[1] * scale)))
        with blaming(scene.where):
            pixels = decode_image(load_image(scene.image)[0], size, LIMITS.max_pixels).pixels
            upright, stored = (place(scene, frame_of(scene, header, choice))[0] for choice in (True, False))
        ratios += [
            np.log(_contrast(pixels, first["box"], scale) / _contrast(pixels, second["box"], scale))
            for first, second in zip(upright, stored, strict=False)
            if "box" in first and "box" in second
        ]
    score = sum(ratios) / max(len(ratios), 1) ** 0.5
    return int(np.sign(score)) if abs(score) > _CLEARLY_MORE else 0


def _contrast(pixels: NDArray[np.uint8], box: list[float], scale: float) -> float:
    """Centre-surround contrast: the distance between the mean colours of a box and of a ring a quarter as wide."""
    x, y, width, height = (value * scale for value in box)
    inner, outer = (
        pixels[
            max(0, int(y - ring * height)) : int(np.ceil(y + height + ring * height)),
            max(0, int(x - ring * width)) : int(np.ceil(x + width + ring * width)),
        ].reshape(-1, 3)
        for ring in (0, 0.25)
    )
    if not 0 < len(inner) < len(outer):
        return _NOISE
    around = (outer.sum(axis=0) - inner.sum(axis=0)) / (len(outer) - len(inner))
    return _NOISE + float(np.linalg.norm(inner.mean(axis=0) - around))
