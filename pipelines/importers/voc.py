"""Pascal VOC: an XML file for each image, whose corners are the first and last pixel of a box, counted from 1."""

import codecs
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.annotated import convert_annotated, spelled_alike
from pipelines.importers.base import Conversion, blaming
from pipelines.importers.fields import Fields, number, typed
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
from pipelines.importers.pictures import READERS, is_image
from pipelines.importers.regions import Annotated, Instance
from pipelines.importers.segments import MaskFile
from pipelines.shards.finding import find_files
from pipelines.shards.problems import Damage

_MASKS, _CLASS_MASKS = "segmentationobject", "segmentationclass"
_STRUCTURE = ("name", "bndbox", "part", "attributes")
_OTHER_TASKS = ("layout", "segmentation", "action")
"""Folders of `ImageSets/` whose splits cover only some images."""
_FILES_AT_ONCE = 256
_MOST_BYTES = 2**24


def convert(source: str, options: Options) -> Conversion:
    found = find_files(source, lambda name: name.endswith((".xml", ".txt")) or is_image(name))
    files = [file for file in found if file.url.lower().endswith(".xml")]
    root = source if storage.exists(source) and not storage.stat(source) else common_folder(files)
    lists = [file for file in found if is_split_list(file) and parts(file.url)[-2] not in _OTHER_TASKS]
    mask_folders = {storage.parent(file.url) for file in found if parts(file.url)[-2] in (_MASKS, _CLASS_MASKS)}
    masks = {_place(file): MaskFile(file) for file in found if parts(file.url)[-2] == _MASKS}
    album, splits = Album(root, options.images, mask_folders), listed_splits(lists)
    fields = Fields(options.label, ["pose"])
    left_out: Counter[str] = Counter()
    scenes = []
    for file, tree in _trees(files):
        if tree.tag != "annotation":
            left_out["XML files that are not Pascal VOC's"] += 1
            continue
        left_out["parts of objects, such as hands"] += len(tree.findall("object/part"))
        split = folder_split(below(file, root)) or splits.get(stem(file.url), "")
        with blaming(file.url):
            scenes.append(_scene(file, tree, album, masks.get(_place(file)), fields)._replace(split=split))
    if not scenes:
        raise InputError(f"{source}: no Pascal VOC annotations; these are XML files that begin with <annotation>")
    left_out["images without an XML file"] = len(album.others(scene.image for scene in scenes))
    left_out["masks of classes"] = sum(parts(file.url)[-2] == _CLASS_MASKS for file in found)
    return convert_annotated(spelled_alike(scenes), [*files, *lists], left_out + fields.left_out(source), options)


def _place(file: storage.File) -> tuple[str, ...]:
    """What `Annotations/a.xml` and `SegmentationObject/a.png` share."""
    return (*parts(file.url)[:-2], stem(file.url))


def _trees(files: Sequence[storage.File]) -> Iterator[tuple[storage.File, Element]]:
    with ThreadPoolExecutor(READERS) as pool:
        for first in range(0, len(files), _FILES_AT_ONCE):
            batch = files[first : first + _FILES_AT_ONCE]
            yield from zip(batch, pool.map(_read, batch), strict=True)


def _read(file: storage.File) -> Element:
    if file.size > _MOST_BYTES:
        raise InputError(f"{file.url}: one image's XML file is over {_MOST_BYTES >> 20} MB")
    with blaming(file.url):
        return _parse(storage.read(file.url))


def _parse(data: bytes) -> Element:
    """With its tags in lower case."""
    try:
        tree = ElementTree.fromstring(data.removeprefix(codecs.BOM_UTF8).lstrip())
    except DefusedXmlException:
        raise Damage("the XML declares entities, which are not expanded; write their text out") from None
    except (ParseError, LookupError) as error:
        raise Damage(f"bad XML: {error}") from None
    for element in tree.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return tree


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _scene(file: storage.File, tree: Element, album: Album, mask: MaskFile | None, fields: Fields) -> Annotated:
    """After files are renamed, `<filename>` is often stale, so the XML file's own name comes first."""
    image = album.named_like(file) or album.find(_text(tree, "filename") or stem(file.url), file.url)
    instances = [_instance(item, at if mask else None, fields) for at, item in enumerate(tree.findall("object"), 1)]
    height, width = (int(number(_text(tree, f"size/{side}") or "0")) for side in ("height", "width"))
    size = (height, width) if height and width else None
    return Annotated(storage.name(image.url), file.url, image, instances, size, mask)


def _instance(item: Element, id: int | None, fields: Fields) -> Instance:
    """`id` is the object's in `SegmentationObject/`."""
    if missing := [corner for corner in ("xmin", "xmax", "ymin", "ymax") if not _text(item, f"bndbox/{corner}")]:
        raise Damage(f"the object {_text(item, 'name')!r} has no <bndbox> with <{missing[0]}>")
    (left, right), (top, bottom) = (
        sorted(number(_text(item, f"bndbox/{axis}{end}")) for end in ("min", "max")) for axis in "xy"
    )
    own = {child.tag: _value(child) for child in item if child.tag not in _STRUCTURE}
    own |= {_text(each, "name"): typed(_text(each, "value")) for each in item.findall("attributes/attribute")}
    return Instance(fields.item(_text(item, "name"), own), (left - 1, top - 1, right, bottom), id)


def _value(element: Element) -> Any:
    return {child.tag: typed(child.text or "") for child in element} if len(element) else typed(element.text or "")
