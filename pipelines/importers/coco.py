"""COCO's formats for detection, keypoints and panoptic segmentation, also as LVIS and CVAT write them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.annotated import convert_annotated
from pipelines.importers.base import Conversion, blaming, read_json
from pipelines.importers.fields import Fields
from pipelines.importers.layout import Album, below, common_folder, folder_split, name_split, stem
from pipelines.importers.options import Options
from pipelines.importers.regions import Annotated, Instance
from pipelines.importers.segments import MaskFile, outline_bounds
from pipelines.shards.finding import find_files
from pipelines.shards.problems import Damage

_CROWD = ("iscrowd", "is_crowd")
_STRUCTURE = ("id", "image_id", "category_id", "segmentation", "bbox", "keypoints", "attributes", *_CROWD)
_OF_IMAGES = (
    "id",
    "file_name",
    "width",
    "height",
    "video_id",
    "frame_id",
    "coco_url",
    "flickr_url",
    "license",
    "date_captured",
)
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff")
_FALSE = (None, 0, "0", "false", "False")


class _Source(NamedTuple):
    file: storage.File
    split: str
    content: dict[str, Any]

    @property
    def masks(self) -> str | None:
        """A panoptic file's images of ids lie in the folder of the same name."""
        panoptic = any(
            isinstance(first, dict) and "segments_info" in first for first in self.content["annotations"][:1]
        )
        return self.file.url.rpartition(".")[0] if panoptic else None


def convert(source: str, options: Options) -> Conversion:
    left_out: Counter[str] = Counter()
    sources = _sources(source, left_out)
    if options.masks and not any(each.masks for each in sources):
        raise InputError("--masks has no meaning for a COCO file that is not panoptic")
    root = source if storage.exists(source) else common_folder(each.file for each in sources)
    album = Album(root, options.images, [*_mask_folders(sources), *filter(None, [options.masks])])
    fields = Fields(options.label)
    scenes = [scene for each in sources for scene in _scenes(each, album, fields, options, left_out)]
    left_out["images that no annotation file lists"] = len(album.others(scene.image for scene in scenes))
    return convert_annotated(scenes, [each.file for each in sources], left_out + fields.left_out(source), options)


def _is_coco(content: Any) -> bool:
    parts = ("images", "annotations", "categories")
    return isinstance(content, dict) and all(isinstance(content.get(part), list) for part in parts)


def _sources(source: str, left_out: Counter[str]) -> list[_Source]:
    """The files to import. In a split with `instances_…`, files of other tasks give way."""
    files = find_files(source, lambda name: name.endswith(".json"))
    root = common_folder(files)
    sources: list[_Source] = []
    for file in sorted(files, key=lambda file: not stem(file.url).startswith("instances")):
        split = name_split(file.url) or folder_split(below(file, root))
        taken = any(each.split == split and stem(each.file.url).startswith("instances") for each in sources)
        if stem(file.url).startswith(_OTHER_TASKS if taken else "captions"):
            left_out["annotation files of other tasks, such as captions"] += 1
        elif _is_coco(content := read_json(file)):
            sources.append(_Source(file, split, content))
    if not sources:
        raise InputError(f"{source}: no COCO annotations; these are JSON with `images`, `annotations` and `categories`")
    annotated = [each for each in sources if each.content["annotations"]] or sources
    left_out["annotation files that list images and no objects"] += len(sources) - len(annotated)
    annotated.sort(key=lambda each: (not each.split, each.split.startswith("trainval")))
    return annotated


def _mask_folders(sources: list[_Source]) -> list[str]:
    """Those beside a panoptic file, also of the splits that are not imported. Their images are no photographs."""
    folders = {storage.parent(each.file.url) for each in sources if each.masks}
    files = [storage.join(folder, name) for folder in folders for name in storage.children(folder)]
    return [url.rpartition(".")[0] for url in files if url.lower().endswith(".json")]


def _scenes(
    source: _Source, album: Album, fields: Fields, options: Options, left_out: Counter[str]
) -> Iterator[Annotated]:
    url, content = source.file.url, source.content
    with blaming(url):
        categories = {str(category["id"]): category for category in content["categories"]}
        listed = _by_image(content, categories)
        mask_names = {str(entry["image_id"]): entry["file_name"] for entry in content["annotations"] if source.masks}
    all_crowds = all(_flagged(annotation) for annotations in listed.values() for annotation in annotations)
    masks = _mask_album(source.masks, options) if source.masks else None
    for image, (id, annotations) in zip(content["images"], listed.items(), strict=True):
        with blaming(where := f"{url}, image {image.get('file_name', id)!r}"):
            instances = []
            for annotation in annotations:
                category = categories[str(annotation["category_id"])]
                if category.get("isthing", 1) in _FALSE:
                    left_out["regions of stuff, such as sky, which are not objects"] += 1
                elif _is_crowd(annotation, all_crowds, options):
                    left_out["crowd regions, which are not single objects (--crowds keep takes them)"] += 1
                else:
                    instances.append(read_annotation(annotation, category, fields, panoptic=bool(masks)))
            path = (image.get("file_name") or image.get("coco_url") or image["file_name"]).replace("\\", "/")
            name = path.rpartition("/")[2] if ":" in path or path.startswith(("/", "../")) else path.removeprefix("./")
            size = (int(float(image.get("height") or 0)), int(float(image.get("width") or 0)))
            mask = MaskFile(masks.find(mask_names[id], url), "colours") if masks and id in mask_names else None
            clip = {"group": image["video_id"], "time": image.get("frame_id")} if "video_id" in image else {}
        left_out.update(f"values of the images' field {field!r}" for field in image if field not in _OF_IMAGES)
        yield Annotated(
            name, where, album.find(path, url), instances, size if all(size) else None, mask, source.split, clip
        )


def _by_image(content: dict[str, Any], categories: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The annotations, or the panoptic segments, of each image in turn."""
    listed: dict[str, list[dict[str, Any]]] = {str(image["id"]): [] for image in content["images"]}
    if len(listed) < len(content["images"]):
        raise Damage("two images have the same id")
    for entry in content["annotations"]:
        for annotation in entry.get("segments_info", [entry]):
            for field, holder, known in (("image_id", entry, listed), ("category_id", annotation, categories)):
                if str(holder[field]) not in known:
                    raise Damage(f"annotation {annotation.get('id')} has the unknown {field} {holder[field]!r}")
            listed[str(entry["image_id"])].append(annotation)
    return listed


def _mask_album(folder: str, options: Options) -> Album:
    if not options.masks and not storage.exists(folder):
        raise InputError(f"{folder}: the panoptic masks are not here; give their folder with --masks")
    return Album(folder, options.masks or folder)


def _flagged(annotation: dict[str, Any]) -> bool:
    return annotation.get("iscrowd") not in _FALSE


def _is_crowd(annotation: dict[str, Any], all_crowds: bool, options: Options) -> bool:
    """CVAT sets `iscrowd` on whatever it saves as run lengths, and gives itself away by the attribute `occluded`.
    So does any tool in whose file every object has the flag."""
    if options.crowds:
        return options.crowds == "drop" and _flagged(annotation)
    extra = annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
    if any(extra.get(name) not in _FALSE for name in _CROWD):
        return True
    means_mask = isinstance(annotation.get("segmentation"), dict) and (all_crowds or "occluded" in extra)
    return _flagged(annotation) and not means_mask


def read_annotation(
    annotation: dict[str, Any], category: dict[str, Any], fields: Fields, panoptic: bool = False
) -> Instance:
    """A keypoint with the visibility 0 is missing. Without a `bbox`, the box is the segmentation's."""
    extra = annotation.get("attributes") or {}
    own = annotation | (extra if isinstance(extra, dict) else {"attribute": extra})
    own = {name: value for name, value in own.items() if name not in _STRUCTURE}
    shape = int(annotation["id"]) if panoptic else _segmentation(annotation.get("segmentation"))
    try:
        x, y, width, height = map(float, annotation.get("bbox") or (0, 0, 0, 0))
    except (TypeError, ValueError):
        raise Damage(f"the box {annotation['bbox']!r:.80} is not four numbers") from None
    box = (x, y, x + width, y + height) if annotation.get("bbox") and ((width and height) or not shape) else None
    box = box or (outline_bounds(shape) if isinstance(shape, list) else None)
    triples = np.array(annotation.get("keypoints") or [], np.float64).reshape(-1, 3).tolist()
    names = category.get("keypoints") or []
    names = names if len(names) == len(triples) else [f"keypoint_{at}" for at in range(len(triples))]
    keypoints = {name: (x, y) if visible else None for name, (x, y, visible) in zip(names, triples, strict=True)}
    return Instance(fields.item(category["name"], own, category), box, shape, keypoints)


def _segmentation(value: Any) -> Any:
    """Run lengths as they are, and polygons as corners [N, 2]; None if there is neither."""
    if not value or isinstance(value, dict):
        return value or None
    polygons = [
        np.array(each, np.float64).reshape(-1, 2) for each in (value if isinstance(value[0], list) else [value])
    ]
    return [corners for corners in polygons if len(corners) >= 3] or None
