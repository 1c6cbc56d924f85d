"""Hugging Face image folders: a metadata file with a row for each image, whose `objects` are parallel lists."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from lcm.data.frames.cells import as_categories, read_values, tidy
from lcm.data.frames.identifiers import plain_name
from lcm.data.frames.sheet import Sheet, is_text
from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.annotated import spelled_alike
from pipelines.importers.base import blaming, read_text, read_whole
from pipelines.importers.coco import read_annotation
from pipelines.importers.delimited import read_text as read_delimited
from pipelines.importers.fields import Fields
from pipelines.importers.layout import Album, below, folder_split
from pipelines.importers.options import Options
from pipelines.importers.pictures import read_header
from pipelines.importers.regions import SHARES, Annotated, Instance
from pipelines.shards.problems import Damage
from pipelines.shards.records import parse_json

METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")

Row = dict[str, Any]

_BOXES = ("bbox", "bboxes", "boxes", "box")
_KNOWN = {plain_name(name): name for name in ("file_name", "objects", *_BOXES)}
_CATEGORIES = ("category", "categories", "category_name", "label", "labels", "category_id", "class", "classes", "name")
_NO_ATTRIBUTE = re.compile(
    r"(.*[_ ])?(id|index|path|url|file_?name|text|caption|remarks?)|width|height|split|unnamed: 0", re.IGNORECASE
)
_OVERHANG = 1.05
"""Boxes that reach this far over an image, and are all valid as corners, are corners."""


def read_metadata(file: storage.File, options: Options) -> list[Row]:
    """The rows of a metadata file; none if it has no `file_name`."""
    name = file.url.lower()
    try:
        if name.endswith(".parquet"):
            rows = pyarrow.parquet.ParquetFile(pa.BufferReader(read_whole(file))).read().to_pylist()
        elif name.endswith(".csv"):
            cells = pa.table(read_delimited(read_whole(file), options).columns).to_pylist()
            rows = [{name: _cell(text) for name, text in row.items() if text and text.strip()} for row in cells]
    except (InputError, pa.ArrowException, OSError) as error:
        raise InputError(f"{file.url}: {error}") from None
    if name.endswith(".jsonl"):
        rows = []
        for at, line in enumerate(re.split(r"\r\n?|\n", read_text(file)), 1):
            with blaming(f"{file.url}, line {at}"):
                rows += [dict(parse_json(line.encode()))] if line.strip() else []
    rows = [{_KNOWN.get(plain_name(name), name): value for name, value in row.items()} for row in rows if row]
    return rows if any("file_name" in row for row in rows) else []


def described(
    metadata: dict[storage.File, list[Row]], album: Album, options: Options, left_out: Counter[str]
) -> list[Annotated]:
    """A scene for each row. Its other columns are scene attributes."""
    fields, scenes = Fields(options.label), []
    try:
        attributes = iter(_scene_attributes([row for rows in metadata.values() for row in rows], options, left_out))
    except InputError as error:
        raise InputError(f"{', '.join(file.url for file in metadata):.300}: {error}") from None
    for file, rows in metadata.items():
        if repeated := [
            name for name, times in Counter(str(row.get("file_name")) for row in rows).items() if times > 1
        ]:
            raise InputError(f"{file.url}: {repeated[0]!r} has several rows; give it one, with its `objects` as lists")
        listed = any(name in row for row in rows for name in ("objects", *_BOXES))
        for at, row in enumerate(rows, 1):
            with blaming(where := f"{file.url}, entry {at}"):
                image = album.find(row["file_name"].strip(), file.url)
                instances = [_instance(item, fields, options.boxes) for item in _objects(row)] if listed else None
            name, values = below(image, album.folder), next(attributes)
            scenes.append(
                Annotated(
                    name, where, image, instances, split=folder_split(name), fields={"scene": values} if values else {}
                )
            )
    left_out += fields.left_out(album.folder)
    if options.boxes is None:
        _refuse_other_boxes(scenes)
    return spelled_alike([scene._replace(size=SHARES) for scene in scenes] if _in_shares(scenes) else scenes)


def _cell(text: str) -> Any:
    """A CSV file holds lists as JSON, or as Python prints them."""
    if text.lstrip().startswith(("[", "{")):
        with suppress(Damage):
            return parse_json(text.encode())
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(text.strip())
    return text


def _scene_attributes(rows: Sequence[Row], options: Options, left_out: Counter[str]) -> list[Row]:
    """For each row. Cells are read as a table's are. Of the columns of text, those count whose values recur."""
    rows = [
        {name: row[name] for name in row if name not in ("file_name", "objects", *_object_columns(row))} for row in rows
    ]
    given = Counter(name for row in rows for name, value in row.items() if value is not None)
    nested = {name for row in rows for name, value in row.items() if isinstance(value, list | dict)}
    texts = {
        name: tidy(
            pa.array([None if row.get(name) is None else str(row[name]) for row in rows], pa.string()), options.missing
        )
        for name in sorted(given.keys() - nested - set(options.drop))
        if not _NO_ATTRIBUTE.fullmatch(name)
    }
    columns, _ = read_values(Sheet(texts, np.arange(len(rows)) + 1, "entry"), texts, options, ())
    columns = {name: as_categories(each) if is_text(each) else each for name, each in columns.items()}
    kept = {
        name: each.to_pylist()
        for name, each in columns.items()
        if not is_text(each) or 2 * len(each.drop_null().unique()) <= given[name]
    }
    left_out.update(
        {f"values of the column {name!r}, which is no attribute": given[name] for name in given if name not in kept}
    )
    return [{name: values[at] for name, values in kept.items() if values[at] is not None} for at in range(len(rows))]


def _object_columns(row: Row) -> Row:
    """Without `objects`, the lists beside a list of boxes."""
    beside = "objects" not in row and any(name in row for name in _BOXES)
    return {name: value for name, value in row.items() if beside and isinstance(value, list)}


def _objects(row: Row) -> Iterator[Row]:
    objects = row.get("objects") or _object_columns(row)
    if isinstance(objects, list):
        yield from map(dict, objects)
        return
    if not isinstance(objects, dict) or not all(isinstance(values, list) for values in objects.values()):
        raise Damage('`objects` must be like {"bbox": [[x, y, width, height], …], "category": […]}')
    if len(set(map(len, objects.values()))) > 1:
        raise Damage(f"the lists {', '.join(objects)} differ in length")
    yield from (dict(zip(objects, values, strict=True)) for values in zip(*objects.values(), strict=True))


def _instance(item: Row, fields: Fields, form: str | None) -> Instance:
    category = next((item.pop(name) for name in _CATEGORIES if name in item), None)
    if box := next((item.pop(name) for name in _BOXES if name in item), None):
        a, b, c, d = map(float, box)
        item["bbox"] = {"xyxy": [a, b, c - a, d - b], "cxcywh": [a - c / 2, b - d / 2, c, d]}.get(form or "", box)
    return read_annotation(item, {"name": category}, fields)


def _in_shares(scenes: Sequence[Annotated]) -> bool:
    reaches = [max(each.box) for scene in scenes for each in scene.instances or () if each.box]
    return bool(reaches) and max(reaches) <= 2


def _refuse_other_boxes(scenes: Sequence[Annotated]) -> None:
    """The format does not say how a box is written. Unless it is plainly [x, y, width, height] in pixels, ask."""
    boxes = [(scene, each.box) for scene in scenes for each in scene.instances or () if each.box]
    corners = all(right > 2 * left and bottom > 2 * top for _, (left, top, right, bottom) in boxes)
    if _in_shares(scenes):
        raise InputError(f"{boxes[0][0].where}: the boxes are shares of the image; give --boxes xywh, xyxy or cxcywh")
    for scene, (_, _, right, bottom) in boxes if corners else ():
        header = read_header(scene.image)
        if all(
            right > _OVERHANG * width or bottom > _OVERHANG * height
            for height, width in (header.stored, header.upright)
        ):
            raise InputError(f"{scene.where}: the boxes fit the image only as corners; give --boxes xyxy, or xywh")
