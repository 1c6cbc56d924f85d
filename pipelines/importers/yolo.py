"""YOLO: a text file for each image, with a line for each object, in shares of the image's width and height."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import yaml

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.annotated import convert_annotated
from pipelines.importers.base import Conversion, blaming, read_text
from pipelines.importers.fields import number
from pipelines.importers.layout import (
    Album,
    below,
    common_folder,
    folder_split,
    is_split_list,
    listed_splits,
    parts,
    stem,
)
from pipelines.importers.options import Options
from pipelines.importers.pictures import READERS
from pipelines.importers.regions import SHARES, Annotated, Instance
from pipelines.importers.segments import outline_bounds
from pipelines.shards.finding import find_files
from pipelines.shards.problems import Damage

_YAML = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "labels.txt", ".names", ".labels")
_LEVELS_UP = 2
"""From `labels/train/` to the folder with the class names."""
_MOST_SHARE = 2
"""A number this large is in pixels, or a keypoint's visibility, and no share of a box that hangs over the edge."""


class _Classes(NamedTuple):
    file: storage.File | None = None
    names: Mapping[int, str] = {}
    keypoint_shape: tuple[int, ...] = ()
    """Keypoints, and numbers for each: 2, or 3 with the visibility."""
    path: str = ""
    """The data set's folder, if the YAML file names one."""


def convert(source: str, options: Options) -> Conversion:
    root, texts, classes = _data_set(source)
    album, lists = Album(root, options.images), [file for file in texts if is_split_list(file)]
    left_out: Counter[str] = Counter()
    labels = _labels_of_images(texts, album, left_out)
    if not labels:
        raise InputError(
            f"{source}: no label file is named like an image below {album.folder}; give their folder with --images"
        )
    splits, folders = listed_splits(lists), {storage.parent(image.url) for image in labels}
    images = [image for image in album.files if storage.parent(image.url) in folders]
    left_out["images in folders without labels"] = len(album.files) - len(images)
    scenes = []
    with ThreadPoolExecutor(READERS) as pool:
        contents = pool.map(lambda image: read_text(labels[image]) if image in labels else "", images)
        for image, text in zip(images, contents, strict=True):
            where, instances = labels.get(image, image).url, []
            for at, line in enumerate(text.splitlines(), 1):
                with blaming(f"{where}, line {at}"):
                    if values := _numbers(line):
                        instances.append(_instance(values, classes, left_out))
            split = folder_split(below(image, album.folder)) or splits.get(stem(image.url), "")
            scenes.append(Annotated(storage.name(image.url), where, image, instances, SHARES, split=split))
    return convert_annotated(scenes, [*labels.values(), *lists, *filter(None, [classes.file])], left_out, options)


def _data_set(source: str) -> tuple[str, list[storage.File], _Classes]:
    """The folder, its text files and its classes. A YAML file away from any labels leads to them by its `path`."""
    named = storage.stat(source)
    root = storage.parent(source) if named else source
    texts = find_files(root, lambda name: name.endswith((*_YAML, ".txt", *_NAME_LISTS)))
    root = root if storage.exists(root) else common_folder(texts)
    classes = _classes([named] if named else texts, root)
    if storage.is_local(root) and not any("labels" in parts(file.url)[:-1] for file in texts):
        elsewhere = storage.absolute(os.path.join(root, classes.path))
        if storage.exists(storage.join(elsewhere, "labels")):
            return elsewhere, find_files(elsewhere, lambda name: name.endswith(".txt")), classes
    return root, texts, classes


def _labels_of_images(
    texts: Sequence[storage.File], album: Album, left_out: Counter[str]
) -> dict[storage.File, storage.File]:
    labels: dict[storage.File, storage.File] = {}
    strays = []
    for file in texts:
        if file.url.lower().endswith((*_YAML, *_NAME_LISTS)) or is_split_list(file):
            continue
        if (image := album.named_like(file)) is None:
            strays.append(storage.parent(file.url))
        elif labels.setdefault(image, file) != file:
            raise InputError(f"{image.url} has the labels {labels[image].url} and {file.url}; name one data set")
    folders = {storage.parent(file.url) for file in labels.values()}
    left_out["label files without an image"] = sum(url in folders or "labels" in parts(url) for url in strays)
    return labels


def _classes(files: Sequence[storage.File], root: str) -> _Classes:
    """From the YAML file with `names`, or else a list with a name on each line, here or in a folder above."""
    for _ in range(_LEVELS_UP + 1):
        found = [each for file in files if file.url.lower().endswith(_YAML) and (each := _read_yaml(file))]
        found = found or [_read_list(file) for file in files if file.url.lower().endswith(_NAME_LISTS)]
        if other := next((each for each in found if each.names != found[0].names), None):
            raise InputError(f"{root}: {_url(found[0])} and {_url(other)} name different classes; give one as SOURCE")
        if found:
            return found[0]
        if "labels" not in parts(root)[-_LEVELS_UP:]:
            break
        root = storage.parent(root)
        names = [name for name in storage.children(root) if name.lower().endswith((*_YAML, *_NAME_LISTS))]
        files = [file for name in names if (file := storage.stat(storage.join(root, name)))]
    return _Classes()


def _read_yaml(file: storage.File) -> _Classes | None:
    with blaming(file.url):
        try:
            content: Any = yaml.load(read_text(file), yaml.BaseLoader)  # All stays text: a class may be named `no`.
        except (yaml.YAMLError, RecursionError) as error:
            raise Damage(f"bad YAML: {' '.join(str(error).split())}") from None
        if not isinstance(content, dict) or not isinstance(names := content.get("names"), list | dict):
            return None
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        shape = tuple(map(int, content.get("kpt_shape", ())))
        return _Classes(
            file, {int(id): name.strip() for id, name in pairs}, shape, content.get("path", "").replace("\\", "/")
        )


def _read_list(file: storage.File) -> _Classes:
    return _Classes(file, dict(enumerate(filter(None, map(str.strip, read_text(file).splitlines())))))


def _url(classes: _Classes) -> str:
    return classes.file.url if classes.file else ""


def _numbers(line: str) -> list[float]:
    """Commas separate the numbers if the line has decimal points, and are the decimal mark otherwise."""
    line = line.partition("#")[0]
    return [number(text) for text in (line.replace(",", " ") if "." in line else line).split()]


def _instance(values: list[float], classes: _Classes, left_out: Counter[str]) -> Instance:
    """A class, and then: centre and size; those and keypoints; or the corners of a polygon. A confidence may follow."""
    id, *rest = values
    if id < 0 or not id.is_integer() or (classes.names and id not in classes.names):
        raise Damage(f"{id:g} is not one of the classes" + (f" in {_url(classes)}" if classes.names else ""))
    item = {"label": classes.names.get(int(id), str(int(id)))}
    count, depth = classes.keypoint_shape or (0, 2)
    if len(rest) in (5, 5 + count * depth) or (not count and len(rest) % 2):
        left_out["confidences of predicted objects"] += 1
        rest.pop()
    if len(rest) < 4 or (count and len(rest) not in (4, 4 + count * depth)):
        raise Damage(
            f"{len(values)} numbers are not a class with a box{' and its keypoints' if count else ' or a polygon'}"
        )
    if max(map(abs, rest[:4] if count else rest)) >= _MOST_SHARE:
        raise Damage(
            "the coordinates are not shares of the image, from 0 to 1; keypoints need `kpt_shape` in the YAML file"
        )
    if len(rest) > 4 and not count:
        polygons = [np.array(rest).reshape(-1, 2)]
        return Instance(item, outline_bounds(polygons), polygons)
    x, y, width, height = rest[:4]
    points = np.array(rest[4:]).reshape(-1, depth).tolist()
    seen = [(point[0], point[1]) if (point[2] if depth > 2 else max(point) > 0) else None for point in points]
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Instance(item, box, None, {f"keypoint_{at}": point for at, point in enumerate(seen)})
