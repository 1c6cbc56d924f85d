"""The TFRecords of multi_object_datasets: Tetrominoes, Multi-dSprites, Objects Room and CLEVR with masks."""

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.base import LIMITS, Conversion, blaming, choose_field, jobs_of, make_object
from pipelines.importers.examples import parse_example, read_records
from pipelines.importers.options import Options
from pipelines.shards.finding import find_files
from pipelines.shards.images import encode_png
from pipelines.shards.problems import Damage
from pipelines.shards.publish import Sample

_CLEVR_SIZE = (240, 320)
_ROOM_SURFACES = 4
"""The entities that are background in Objects Room: the sky, the floor and two halves of the wall."""


class _Scene(NamedTuple):
    key: str
    objects: list[dict[str, Any]]
    image: NDArray[np.uint8]
    mask: NDArray[np.uint8]


def convert(source: str, options: Options) -> Conversion:
    files = find_files(source, lambda name: ".tfrec" in name)
    if not files:
        raise InputError(f"{source}: no .tfrecords files are here")
    return Conversion(files, jobs_of(_scenes(files, options.label), _samples, lambda scene: scene.image.nbytes))


def _scenes(files: Sequence[storage.File], label: str | None) -> Iterator[_Scene]:
    """A gzip stream has one reader. Ray's tasks do the costlier part, which is compressing the images."""
    numbers = count()
    for file in files:
        with blaming(file.url):
            for record in read_records(file):
                features = parse_example(record)
                field = choose_field(label, features, "--label", file.url) if label else "shape"
                yield _scene(f"{next(numbers):09d}", features, field)


def _scene(key: str, features: dict[str, NDArray[Any]], label: str) -> _Scene:
    if not features.keys() >= {"image", "mask", "visibility"} and features.keys() != {"image", "mask"}:
        raise Damage(f"a record needs `image`, `mask` and `visibility`, but has {', '.join(sorted(features)):.200}")
    image, mask = features.pop("image"), features.pop("mask")
    visibility = features.pop("visibility") if features else _room_visibility(image, mask)
    entities = len(visibility)
    if not 0 < entities <= LIMITS.max_objects + 1:
        raise Damage(f"record {int(key)} has {entities} entities")
    pixels = len(mask) // entities
    size = _CLEVR_SIZE if pixels == math.prod(_CLEVR_SIZE) else (math.isqrt(pixels),) * 2
    if math.prod(size) * entities != len(mask) or len(image) not in (pixels, 3 * pixels):
        raise Damage(f"record {int(key)} does not hold a square or 320×240 image with one mask per entity")
    entities_last = "orientation" in features  # Multi-dSprites alone stores its masks so.
    planes = mask.reshape(pixels, entities).T if entities_last else mask.reshape(entities, pixels)
    ids = np.zeros(pixels, np.uint8)
    objects = []
    for entity in np.flatnonzero(visibility[1:]) + 1:
        fields = {name: _value(values.reshape(entities, -1)[entity]) for name, values in sorted(features.items())}
        objects.append(make_object(fields, label))
        ids[planes[entity] > 0] = len(objects)
    return _Scene(key, objects, image.reshape(*size, -1).copy(), ids.reshape(size))


def _room_visibility(image: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    """Objects Room has only an RGB image and its masks. An object is an entity after the surfaces that has a pixel."""
    entities = 3 * len(mask) // max(len(image), 1)
    if entities < _ROOM_SURFACES or entities * len(image) != 3 * len(mask):
        raise Damage("a record without `visibility` is not Objects Room's RGB image with one mask per entity")
    return mask.reshape(entities, -1).any(axis=1) & (np.arange(entities) >= _ROOM_SURFACES)


def _value(values: NDArray[Any]) -> Any:
    """A byte is the code of a category, so it becomes a word."""
    if len(values) > 1:
        return values.tolist()
    return str(values.item()) if values.dtype == np.uint8 else values.item()


def _samples(scenes: list[_Scene]) -> Iterator[Sample]:
    for key, objects, image, mask in scenes:
        yield Sample(key, {"objects": objects}, encode_png(image), mask=encode_png(mask))
