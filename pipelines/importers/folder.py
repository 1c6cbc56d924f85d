"""A folder of images, to any depth. Files beside an image that are named as a scene's members go with it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.base import LIMITS, Conversion, blaming, jobs_of, read_whole
from pipelines.importers.options import Options
from pipelines.importers.pictures import image_keys, is_image, load_images
from pipelines.shards.finding import find_files
from pipelines.shards.publish import Sample
from pipelines.shards.records import decode_record, decode_truth


class _Scene(NamedTuple):
    key: str
    image: storage.File
    record: storage.File | None
    truth: storage.File | None
    mask: storage.File | None


def convert(source: str, options: Options) -> Conversion:
    files = find_files(source, lambda name: is_image(name) or name.endswith(".json"))
    by_url = {file.url: file for file in files}
    masks = {f"{_stem(file)}.mask.png" for file in files if is_image(file.url)}
    images = [file for file in files if is_image(file.url) and file.url not in masks]
    if not images:
        raise InputError(f"{source}: no images (PNG, JPEG, WebP, BMP, GIF or TIFF) are here")
    root = storage.parent(images[0].url)
    while root != "/" and not images[-1].url.startswith(f"{root}/"):  # They are sorted, so these two differ most.
        root = storage.parent(root)
    keys = image_keys([image.url.removeprefix(root).lstrip("/") for image in images])
    scenes = [
        _Scene(key, image, *(by_url.get(f"{_stem(image)}.{ending}") for ending in ("json", "truth.json", "mask.png")))
        for key, image in zip(keys, images, strict=True)
    ]
    used = [file for scene in scenes for file in (scene.image, scene.record, scene.truth, scene.mask) if file]
    return Conversion(used, jobs_of(scenes, _samples, lambda scene: scene.image.size), len(scenes))


def _samples(scenes: list[_Scene]) -> Iterator[Sample]:
    images, masks = load_images([scene.image for scene in scenes]), load_images([scene.mask for scene in scenes])
    for scene, (image, ending), (mask, _) in zip(scenes, images, masks, strict=True):
        record, truth = _objects(scene.record), _objects(scene.truth)
        yield Sample(scene.key, truth or record, image, ending, mask, record or {})


def _objects(file: storage.File | None) -> dict[str, Any] | None:
    if file is None:
        return None
    with blaming(file.url):
        data = read_whole(file)
        return decode_truth(data, LIMITS) if decode_record(data, LIMITS).listed else None


def _stem(file: storage.File) -> str:
    return file.url.rpartition(".")[0]
