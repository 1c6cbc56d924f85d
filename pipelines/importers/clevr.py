"""CLEVR's scene files, all in one or one per scene. Its `relationships` are geometric, so they are no truth."""

from typing import Any

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.annotated import Described, convert_described
from pipelines.importers.base import Conversion, blaming, choose_field, make_object, read_json
from pipelines.importers.options import Options
from pipelines.importers.pictures import Album, image_keys
from pipelines.shards.finding import find_files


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
    pictured = options.images or any(map(album.has, scenes)) or storage.exists(storage.join(album.folder, "images"))
    described = []
    for key, (name, (url, scene)) in zip(image_keys(sorted(scenes)), sorted(scenes.items()), strict=True):
        with blaming(where := f"{url}, scene {name!r}"):
            masks = [item.pop("mask") for item in scene["objects"] if _is_run_lengths(item.get("mask"))]
            truth: dict[str, Any] = {"objects": [make_object(item, label) for item in scene["objects"]]}
            if numbers := {field: value for field, value in scene.items() if type(value) is float}:
                truth["scene"] = numbers
            size = tuple(masks[0]["size"]) if masks and len(masks) == len(scene["objects"]) else None
            described.append(Described(key, where, truth, album.find(name, url) if pictured else None, masks, size))
    used = {url for url, _ in scenes.values()}
    return convert_described(described, [file for file in files if file.url in used])


def _scenes(content: Any) -> list[Any]:
    if isinstance(content, dict):
        content = content.get("scenes", [content] if "objects" in content else [])
    return content if isinstance(content, list) else []


def _is_run_lengths(value: Any) -> bool:
    """Some derived sets give each object a mask as COCO does."""
    return isinstance(value, dict) and "counts" in value
