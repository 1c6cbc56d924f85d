"""CLEVR's scene files, all in one or one per scene. Its `relationships` are geometric, so they are no truth."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.base import Conversion, blaming, choose_field, jobs_of, make_object, read_json
from pipelines.importers.layout import Album
from pipelines.importers.options import Options
from pipelines.importers.pictures import image_keys, load_images
from pipelines.importers.segments import paint
from pipelines.shards.finding import find_files
from pipelines.shards.images import encode_png
from pipelines.shards.publish import Sample


class _Scene(NamedTuple):
    key: str
    where: str
    truth: dict[str, Any]
    image: storage.File | None
    masks: list[dict[str, Any]]


def convert(source: str, options: Options) -> Conversion:
    files = find_files(source, lambda name: name.endswith(".json") and "question" not in name)
    scenes: dict[str, tuple[str, dict[str, Any]]] = {}
    for file in files:
        for number, scene in enumerate(_scenes(read_json(file))):
            with blaming(f"{file.url}, scene {number}"):
                name = str(scene.get("image_filename") or f"{storage.name(file.url)[:-5]}_{number:06d}")
                first, known = scenes.setdefault(name, (file.url, scene))
                if [dict(item) for item in scene["objects"]] != known["objects"]:
                    raise InputError(f"{file.url}: {name!r} has other objects in {first}; import one file at a time")
    if not scenes:
        raise InputError(f"{source}: no CLEVR scenes; these are JSON files with `scenes` or `objects`")
    fields = {field for _, scene in scenes.values() for item in scene["objects"] for field in item}
    label = choose_field(options.label, fields, "--label", source) if options.label else "shape"
    album = Album(source if storage.exists(source) else files[0].url, options.images)
    # CLEVR is also published without its images. Where there are some, every scene needs its own.
    pictured = (
        options.images
        or any(album.match(name, source) for name in scenes)
        or storage.exists(storage.join(album.folder, "images"))
    )
    described = []
    left_out: Counter[str] = Counter()
    for key, (name, (url, scene)) in zip(image_keys(sorted(scenes)), sorted(scenes.items()), strict=True):
        with blaming(where := f"{url}, scene {name!r}"):
            masks = [item.pop("mask") for item in scene["objects"] if _is_run_lengths(item.get("mask"))]
            truth: dict[str, Any] = {"objects": [make_object(item, label) for item in scene["objects"]]}
            if numbers := {field: value for field, value in scene.items() if type(value) is float}:
                truth["scene"] = numbers
            left_out["scenes' `relationships`, which are geometric and not causal"] += "relationships" in scene
            if len(masks) < len(scene["objects"]):
                left_out["masks in scenes where other objects have none"] += len(masks)
                masks = []
            described.append(_Scene(key, where, truth, album.find(name, url) if pictured else None, masks))
    used = {url for url, _ in scenes.values()}
    images = [scene.image for scene in described if scene.image]
    left_out["images that no scene names"] = len(album.others(images)) if images else 0
    jobs = jobs_of(described, _samples, lambda scene: scene.image.size if scene.image else 0)
    return Conversion([*(file for file in files if file.url in used), *images], jobs, len(described), left_out)


def _samples(scenes: list[_Scene]) -> Iterator[Sample]:
    for scene, (image, ending) in zip(scenes, load_images([scene.image for scene in scenes]), strict=True):
        with blaming(scene.where):
            mask = encode_png(paint(scene.masks, tuple(scene.masks[0]["size"]))) if scene.masks else None
        yield Sample(scene.key, scene.truth, image, ending, mask)


def _scenes(content: Any) -> list[Any]:
    if isinstance(content, dict):
        content = content.get("scenes", [content] if "objects" in content else [])
    return content if isinstance(content, list) else []


def _is_run_lengths(value: Any) -> bool:
    """Some derived sets give each object a mask as COCO does."""
    return isinstance(value, dict) and "counts" in value
