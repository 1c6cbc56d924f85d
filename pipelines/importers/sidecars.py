"""Images with files beside them that are named as a scene's members, such as `NAME.json`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from pipelines import storage
from pipelines.importers.base import LIMITS, Conversion, blaming, jobs_of, read_whole
from pipelines.importers.layout import below
from pipelines.importers.pictures import READERS, image_keys, load_images
from pipelines.shards.publish import Sample
from pipelines.shards.records import decode_record, decode_truth, parse_json

Members = dict[storage.File, list[storage.File | None]]

_ENDINGS = (".json", ".truth.json", ".mask.png", ".instances.png")
_OF_OBJECTS, _OF_SCENES = ("box", "track", "intervened"), ("group", "time", "regime", "intervened")


class _Scene(NamedTuple):
    key: str
    image: storage.File
    record: storage.File | None
    truth: storage.File | None
    mask: storage.File | None
    instances: storage.File | None


def members(images: Sequence[storage.File], files: Sequence[storage.File]) -> Members:
    """For each image its four files, or None. The letter case of their endings does not matter."""
    found = {
        (file.url[: -len(ending)], ending): file
        for file in files
        for ending in _ENDINGS
        if file.url.lower().endswith(ending)
    }
    return {image: [found.get((image.url.rpartition(".")[0], ending)) for ending in _ENDINGS] for image in images}


def convert_members(images: Sequence[storage.File], root: str, beside: Members, left_out: Counter[str]) -> Conversion:
    """`files` holds only the JSON files that are in the scene format."""
    keys = image_keys([below(image, root) for image in images])
    scenes = [_Scene(key, image, *beside[image]) for key, image in zip(keys, images, strict=True)]
    texts = [file for scene in scenes for file in (scene.record, scene.truth) if file]
    with ThreadPoolExecutor(READERS) as pool:
        unread = dict(zip(texts, pool.map(_unread_fields, texts), strict=True))
    left_out.update(
        f"values of the objects' field {name!r}, which is outside `attributes`"
        for names in unread.values()
        for name in names or ()
    )
    files = [file for image in images for file in (image, *beside[image]) if file and unread.get(file, []) is not None]
    return Conversion(files, jobs_of(scenes, _samples, lambda scene: scene.image.size), len(scenes), left_out)


def _unread_fields(file: storage.File) -> list[str] | None:
    """Of every object; None unless the file is in the scene format."""
    with blaming(file.url):
        data = read_whole(file)
        objects = parse_json(data)["objects"] if decode_record(data, LIMITS).listed else None
    known = ("label", "attributes", *_OF_OBJECTS)
    return None if objects is None else [name for item in objects for name in item if name not in known]


def _samples(scenes: list[_Scene]) -> Iterator[Sample]:
    pictures = (load_images([getattr(scene, role) for scene in scenes]) for role in ("image", "mask", "instances"))
    for scene, (image, ending), (mask, _), (given, _) in zip(scenes, *pictures, strict=True):
        record, truth = _read_scene(scene.record), _read_scene(scene.truth)
        yield Sample(scene.key, truth or record, image, ending, mask or (None if truth else given), record or {}, given)


def _read_scene(file: storage.File | None) -> dict[str, Any] | None:
    if file is None:
        return None
    with blaming(file.url):
        data = read_whole(file)
        if not decode_record(data, LIMITS).listed:
            return None
        given, scene = parse_json(data), decode_truth(data, LIMITS)
    for item, source in zip(scene["objects"], given["objects"], strict=True):
        item |= {name: source[name] for name in _OF_OBJECTS if name in source}
    return scene | {name: given[name] for name in _OF_SCENES if name in given}
