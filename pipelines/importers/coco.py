"""COCO's detection format. Crowd regions are not objects."""

from typing import Any

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.annotated import Described, convert_described
from pipelines.importers.base import Conversion, blaming, choose_field, make_object, read_json
from pipelines.importers.options import Options
from pipelines.importers.pictures import Album, image_keys
from pipelines.shards.finding import find_files
from pipelines.shards.problems import Damage

_BOOKKEEPING = ("id", "image_id", "category_id", "iscrowd", "ignore", "segmentation", "bbox", "attributes")
_BOX = ("bbox_x", "bbox_y", "bbox_width", "bbox_height")


def convert(source: str, options: Options) -> Conversion:
    file, content = _annotations(source)
    with blaming(file.url):
        categories = {str(category["id"]): category for category in content["categories"]}
        images = sorted(content["images"], key=lambda image: image["file_name"])
        by_image: dict[str, list[dict[str, Any]]] = {str(image["id"]): [] for image in images}
        keys = image_keys([image["file_name"] for image in images])
        if len(by_image) < len(images) or len(set(keys)) < len(images):
            raise Damage("two images have the same id or file name")
        for annotation in content["annotations"]:
            for field, known in (("image_id", by_image), ("category_id", categories)):
                if str(annotation[field]) not in known:
                    raise Damage(f"annotation {annotation.get('id')} has the unknown {field} {annotation[field]!r}")
            if annotation.get("iscrowd") in (None, 0, "0"):
                by_image[str(annotation["image_id"])].append(annotation)
        of_categories = {field for category in categories.values() for field in category}
        of_objects = {field for listed in by_image.values() for item in listed for field in _fields(item)}
    label = choose_field(options.label, of_categories | of_objects, "--label", file.url) if options.label else "name"
    segmented = any(item.get("segmentation") for listed in by_image.values() for item in listed)
    album = Album(source if storage.exists(source) else file.url, options.images)
    described = []
    for key, image in zip(keys, images, strict=True):
        with blaming(where := f"{file.url}, image {image['file_name']!r}"):
            listed = by_image[str(image["id"])]
            objects = [_object(item, categories[str(item["category_id"])], label) for item in listed]
            shapes = [item.get("segmentation") for item in listed]
            size = (int(image["height"]), int(image["width"])) if segmented and all(shapes) else None
            picture = album.find(image["file_name"], file.url)
            described.append(Described(key, where, {"objects": objects}, picture, shapes, size))
    return convert_described(described, [file])


def _annotations(source: str) -> tuple[storage.File, dict[str, Any]]:
    found = []
    for file in find_files(source, lambda name: name.endswith(".json") and not name.startswith("captions")):
        content = read_json(file)
        if isinstance(content, dict) and content.keys() >= {"images", "annotations", "categories"}:
            found.append((file, content))
        if len(found) > 1:
            raise InputError(f"{source}: name one file of annotations, such as {found[0][0].url} or {file.url}")
    if not found:
        raise InputError(f"{source}: no COCO annotations; these are JSON with `images`, `annotations` and `categories`")
    return found[0]


def _fields(annotation: dict[str, Any]) -> dict[str, Any]:
    box = dict(zip(_BOX, annotation["bbox"], strict=True)) if annotation.get("bbox") else {}
    others = {name: value for name, value in annotation.items() if name not in _BOOKKEEPING}
    extra = annotation.get("attributes") or {}
    return box | others | (extra if isinstance(extra, dict) else {"attributes": extra})


def _object(annotation: dict[str, Any], category: dict[str, Any], label: str) -> dict[str, Any]:
    """Where something else is the label, the category's name is kept as an attribute."""
    fields = _fields(annotation)
    if label != "name":
        fields.setdefault("category", category["name"])
    return make_object({label: category.get(label)} | fields, label)
