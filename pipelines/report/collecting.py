"""Choosing and picturing the held-out scenes that a report shows."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from numpy.typing import NDArray

from lcm.inference import Inference
from lcm.metrics.masks import match_boxes, match_objects, overlaps, resize_masks
from lcm.model import Model
from lcm.perception.regions.measurement import Regions, mask_boxes
from pipelines.data.decoding import read_images
from pipelines.data.mapping import Batch
from pipelines.data.settings import DataSettings
from pipelines.report.exhibits import Arrow, Exhibit, Jacobian, Node, SceneGraph
from pipelines.report.figures import PALETTE, encode_photograph, encode_picture
from pipelines.scene_files import to_records
from pipelines.shards.images import decode_mask, resize

SCENES = 8
PHOTOGRAPH_SIDE = 560
TINT = 0.45
"""The opacity of a mask over a photograph."""
JACOBIAN_SIDE = 40
"""Rows beyond which the Jacobian leaves out objects, to stay legible."""


def collect(model: Model, batch: Batch, settings: DataSettings) -> tuple[list[Exhibit], Jacobian | None]:
    """The batch's first scenes, however well they came out, and the Jacobian of the one with most relations."""
    inference = model.infer(batch.scenes)
    records = to_records(model, inference.objects, inference.triples)[:SCENES]
    scenes = [_exhibit(record, batch, inference, scene) for scene, record in enumerate(records)]
    if inference.boxes is not None:
        for scene, pixels in enumerate(read_images(batch.shard, batch.keys[:SCENES], settings)):
            _add_photograph(scenes[scene], pixels, inference.boxes[scene].numpy(), batch, scene)
    richest = max(range(len(scenes)), key=lambda s: (len(scenes[s].found.arrows), len(scenes[s].found.nodes)))
    return scenes, _jacobian(model, inference, richest, scenes[richest])


def _exhibit(record: Mapping[str, Any], batch: Batch, inference: Inference, scene: int) -> Exhibit:
    mask = None if inference.masks is None else inference.masks[scene].numpy()
    exhibit = Exhibit(key=batch.keys[scene], found=_scene_graph(record, mask))
    for node, item in zip(exhibit.found.nodes, record["objects"], strict=True):
        node.attributes = item["attributes"]
    truth = batch.truth[scene] if batch.truth else None
    true_mask, numbers = None, None
    if mask is not None and batch.scenes.images is not None and inference.reconstruction is not None:
        exhibit.aspect = mask.shape[0] / mask.shape[1]
        exhibit.image = encode_picture(batch.scenes.images[scene].numpy())
        exhibit.reconstruction = encode_picture(inference.reconstruction[scene].float().numpy())
        exhibit.mask = encode_picture(_coloured(mask))
        if truth is not None and truth.mask is not None:
            true_mask = resize_masks(truth.mask, *mask.shape)
            listed = len((truth.record or {}).get("objects") or ())
            matches = match_objects(overlaps(true_mask[None], mask[None])[0])
            numbers = _numbers(matches, max(listed, int(true_mask.max())), len(record["objects"]))
            exhibit.true_mask = encode_picture(_coloured(np.array([-1, *numbers])[true_mask] + 1))
    if truth is not None and truth.record is not None and "relations" in truth.record:
        exhibit.true = _scene_graph(truth.record, true_mask, numbers)
    return exhibit


def _add_photograph(exhibit: Exhibit, pixels: NDArray, boxes: NDArray, batch: Batch, scene: int) -> None:
    """The image with the boxes [K, 4] and the given masks of its objects."""
    assert batch.instances is not None
    height, width = pixels.shape[:2]
    size = tuple(max(round(side * PHOTOGRAPH_SIDE / max(height, width)), 1) for side in (height, width))
    exhibit.aspect, exhibit.photograph = height / width, encode_photograph(resize(pixels, (size[0], size[1])))
    for node, box in zip(exhibit.found.nodes, boxes / [width, height, width, height], strict=False):
        if not np.isnan(box[0]):
            node.box, (node.x, node.y) = tuple(box.tolist()), (box[:2] + box[2:] / 2).tolist()
    masked: list[bool] = Regions.of(batch.scenes.regions).area[scene].isfinite().tolist()
    if any(masked):
        ids = resize_masks(decode_mask(batch.instances[scene], height * width), *size)
        exhibit.mask = encode_picture(np.dstack([_coloured(ids), np.array([0, *masked])[ids] * TINT]))
    if exhibit.true is not None and (truth := batch.truth and batch.truth[scene]) and truth.mask is not None:
        true_boxes = mask_boxes(truth.mask, len(exhibit.true.nodes))
        numbers = _numbers(match_boxes(true_boxes, boxes), len(true_boxes), len(exhibit.found.nodes))
        exhibit.true = _scene_graph(truth.record or {}, truth.mask, numbers)


def _numbers(matches: Mapping[int, int], true: int, found: int) -> list[int]:
    """For each true object, the number of its match, or else one that no found object has."""
    matches = {index: slot for slot, index in matches.items()}
    spare = itertools.count(found)
    return [matches[index] if index in matches else next(spare) for index in range(true)]


def _scene_graph(record: Mapping[str, Any], mask: NDArray | None, numbers: Sequence[int] | None = None) -> SceneGraph:
    objects = record.get("objects") or ()
    return SceneGraph(
        nodes=[
            Node(number=numbers[index] if numbers else index, label=objects[index].get("label") or "", x=x, y=y)
            for index, (x, y) in enumerate(_places(len(objects), mask))
        ],
        arrows=[
            Arrow(
                subject=item["subject"],
                predicate=str(item.get("predicate") or ""),
                object=item["object"],
                probability=item.get("probability"),
            )
            for item in record["relations"]
            if {item["subject"], item["object"]} <= set(range(len(objects)))
        ],
    )


def _places(count: int, mask: NDArray | None) -> Iterable[tuple[float, float]]:
    """The centre of each object's mask, or a place on a ring if it has none."""
    for index in range(count):
        if mask is not None and (mask == index + 1).any():
            y, x = (np.argwhere(mask == index + 1).mean(0) + 0.5) / mask.shape
            yield x, y
        else:
            angle = 2 * math.pi * index / count
            yield 0.5 + 0.33 * math.sin(angle), 0.5 - 0.33 * math.cos(angle)


def _coloured(mask: NDArray) -> NDArray:
    colours = np.array([to_rgb(colour) for colour in PALETTE])
    return np.where(mask[..., None] > 0, colours[(mask.astype(int) - 1) % len(colours)], 0.957)


def _jacobian(model: Model, inference: Inference, scene: int, exhibit: Exhibit) -> Jacobian | None:
    found, objects = model.found, inference.objects
    shared, own = len(found.scene_attributes), len(found.attributes)
    related = [index for arrow in exhibit.found.arrows for index in (arrow.object, arrow.subject)]
    shown = list(dict.fromkeys([*related, *range(len(exhibit.found.nodes))]))[: max(2, JACOBIAN_SIDE // max(own, 1))]
    if not shown or not own:
        return None
    rows = [*range(shared), *(shared + index * own + column for index in shown for column in range(own))]
    entries = model.jacobian(objects[scene : scene + 1])[0].detach().double().numpy()[np.ix_(rows, rows)]
    return Jacobian(
        key=exhibit.key,
        attributes=[axis.name for axis in (*found.scene_attributes, *found.attributes * len(shown))],
        owners=[-1] * shared + np.repeat(shown, own).tolist(),
        entries=np.nan_to_num(entries).round(4).tolist(),
    )
