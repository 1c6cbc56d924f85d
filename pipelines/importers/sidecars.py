"""Images with files beside them that are named as a scene's members, such as `NAME.json`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pipelines import storage
from pipelines.importers.base import LIMITS, blaming, read_whole
from pipelines.importers.pictures import load_images
from pipelines.shards.publish import Sample
from pipelines.shards.records import decode_record, decode_truth, parse_json

MEMBERS = ("json", "truth.json", "mask.png", "instances.png")

_OF_OBJECTS, _OF_SCENES = ("box", "track", "intervened"), ("group", "time", "regime", "intervened")


class Scene(NamedTuple):
    key: str
    image: storage.File
    record: storage.File | None
    truth: storage.File | None
    mask: storage.File | None
    instances: storage.File | None


def beside(image: storage.File, files: Mapping[str, storage.File]) -> list[storage.File | None]:
    """The image's `MEMBERS`. `files` are by their URL in lower case."""
    return [files.get(f"{image.url.rpartition('.')[0]}.{ending}".lower()) for ending in MEMBERS]


def samples(scenes: Sequence[Scene]) -> Iterator[Sample]:
    images, masks, given = (
        load_images([getattr(scene, role) for scene in scenes]) for role in ("image", "mask", "instances")
    )
    for scene, (image, ending), (mask, _), (instances, _) in zip(scenes, images, masks, given, strict=True):
        record, truth = read_scene(scene.record), read_scene(scene.truth)
        yield Sample(
            scene.key, truth or record, image, ending, mask or (None if truth else instances), record or {}, instances
        )


def read_scene(file: storage.File | None) -> dict[str, Any] | None:
    """None unless the file is in the scene format."""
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
