"""Single scenes as loose files: an image or a JSON file in, and the members of the scene format out. No Ray."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lcm.composing.composition import Composition, place_of
from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.errors import InputError
from lcm.inference import Triples
from lcm.model import Model
from pipelines import storage
from pipelines.data.quoted import read_numbers
from pipelines.shards.images import decode_image, decode_mask, encode_png
from pipelines.shards.limits import Limits
from pipelines.shards.problems import Damage
from pipelines.shards.records import Record, decode_record
from pipelines.shards.regions import Measured, measure_scene


def read_scene(url: str | os.PathLike[str], model: Model, limits: Limits = Limits()) -> Scenes:  # noqa: B008
    """One scene for `model.infer` or `model.edit`, from an image, or from a `.json` file in the scene format.

    For a model of mode `regions`, `NAME.json` and `NAME.instances.png` beside the image hold its boxes and masks.
    """
    url, found = storage.absolute(url), model.found
    storage.probe(url)
    data, images, measured = storage.read(url), None, None
    record = Record(False, [], [], {})
    try:
        if url.lower().endswith(".json"):
            record = decode_record(data, limits)
            if not any(axis.name in values for values in record.attributes for axis in found.attributes):
                raise Damage(f"no object has any of the attributes {', '.join(model.graph.attributes)}")
        elif model.schema.supervision == "attributes":
            raise Damage("the model was trained on attributes, so it needs a .json file")
        elif model.schema.supervision == "regions":
            measured = _measure(url, data, limits)
            record = measured.record
        else:
            images = torch.tensor(decode_image(data, model.schema.image_size, limits.max_pixels).pixels)[None]
        labels, objects, scene = record.labels, record.attributes, record.scene
        regime = found.regimes.index(record.regime) if record.regime in found.regimes else -1
        return Scenes(
            identity=torch.zeros(1, dtype=torch.int64),
            count=torch.tensor([len(objects) if images is None else -1]),
            labels=torch.tensor(
                [[found.labels.index(n) if n in found.labels else -1 for n in labels]], dtype=torch.int64
            ),
            values=_coded(objects, found.attributes if measured is None else model.schema.attributes)[None],
            scene_values=_coded([scene], found.scene_attributes),
            images=images,
            regions=None if measured is None else torch.from_numpy(measured.regions)[None],
            instances=None if measured is None else torch.from_numpy(measured.instances)[None],
            regime=torch.tensor([regime]) if found.regimes else None,
            intervened=_intervened(record, model.schema) if record.intervened and model.schema.attributes else None,
        )
    except (Damage, InputError) as error:
        raise InputError(f"{url}: {error}") from None


def to_records(model: Model, objects: Scenes, triples: Triples) -> list[dict[str, Any]]:
    """Each scene as `KEY.truth.json` would hold it, with the probability of each relation."""
    found = model.found
    rows = zip(*(column.tolist() for column in (objects.count, objects.labels, objects.values)), strict=True)
    records: list[dict[str, Any]] = [
        {
            "objects": [
                {"label": found.labels[label] if label >= 0 else None, "attributes": _named(row, found.attributes)}
                for label, row in zip(labels[: max(count, 0)], values, strict=False)
            ],
            "scene": _named(scene_values, found.scene_attributes),
            "relations": [],
        }
        for (count, labels, values), scene_values in zip(rows, objects.scene_values.tolist(), strict=True)
    ]
    columns = {name: column.tolist() for name, column in vars(triples).items()}
    for row in zip(*columns.values(), strict=True):
        relation = dict(zip(columns, row, strict=True))
        relation["predicate"] = model.graph.predicates[relation["predicate"]]
        records[relation.pop("scene")]["relations"].append(relation)
    return records


def to_files(record: Mapping[str, Any], composition: Composition, scene: int) -> Iterator[tuple[str, bytes]]:
    """The ending and contents of each file of one scene."""
    yield "json", json.dumps({"format": 1, **record}, indent=1).encode()
    if composition.images is not None and composition.masks is not None:
        yield "png", encode_png((255 * composition.images[scene].float().clamp(0, 1)).round().byte().cpu().numpy())
        yield "mask.png", encode_png(composition.masks[scene].cpu().numpy())


def _measure(url: str, image: bytes, limits: Limits) -> Measured:
    stem = url.rpartition(".")[0]
    text, mask = (storage.read_optional(f"{stem}.{ending}") for ending in ("json", "instances.png"))
    record = decode_record(text or b"{}", limits)
    if mask is None and not any(record.boxes) and (record.labels or not record.listed):
        raise Damage(f"the model reads regions, so it needs boxes in {stem}.json, or {stem}.instances.png")
    pixels = decode_image(image, None, limits.max_pixels).pixels
    return measure_scene(pixels, record, None if mask is None else decode_mask(mask, limits.max_pixels), limits)


def _intervened(record: Record, schema: Schema) -> Tensor:
    names = [axis.name for axis in (*schema.attributes, *schema.scene_attributes)]
    if unknown := set[str]().union(*record.intervened).difference(names, record.scene, *record.attributes):
        raise Damage(f"`intervened` names {min(unknown)!r:.40}, which is not one of {', '.join(names):.300}")
    return torch.tensor([[[name in its for name in names] for its in record.intervened]])


def _named(values: Sequence[float], axes: Sequence[Attribute]) -> dict[str, float | str | None]:
    return {
        axis.name: None if math.isnan(value) else axis.categories[int(value)] if axis.categories else value
        for axis, value in zip(axes, values, strict=True)
    }


def _coded(rows: Sequence[Mapping[str, Any]], axes: Sequence[Attribute]) -> Tensor:
    def code(value: Any, axis: Attribute) -> float:
        if value in (None, ""):
            return math.nan
        if axis.categories:
            return place_of(value, axis.categories, f"category of {axis.name},")
        if isinstance(value, str):
            return read_numbers(axis.name, [value]).values[0]
        return value

    coded = [[code(row.get(axis.name), axis) for axis in axes] for row in rows]
    return torch.tensor(coded, dtype=torch.float64).reshape(len(rows), len(axes))
