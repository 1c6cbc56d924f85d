"""Choosing and picturing the held-out scenes that a report shows."""

import base64
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import imagecodecs
import numpy as np
from matplotlib.colors import to_rgb
from numpy.typing import NDArray

from lcm.inference import Inference
from lcm.metrics.masks import resize_masks
from lcm.model import Model
from lcm.schema import Attribute
from pipelines.data.mapping import Batch
from pipelines.report.exhibits import Arrow, Exhibit, Jacobian, Node, SceneGraph
from pipelines.report.figures import PALETTE

SCENES = 8
JACOBIAN_SIDE = 40
"""Rows beyond which the Jacobian leaves out objects, to stay legible."""


def collect(model: Model, batch: Batch) -> tuple[list[Exhibit], Jacobian | None]:
    """The batch's first scenes, however well they came out, and the Jacobian of the one with most relations."""
    inference = model.infer(batch.scenes)
    scenes = [_exhibit(model, batch, inference, scene) for scene in range(min(SCENES, len(batch.keys)))]
    richest = max(range(len(scenes)), key=lambda s: (len(scenes[s].found.arrows), len(scenes[s].found.nodes)))
    return scenes, _jacobian(model, inference, richest, scenes[richest])


def _exhibit(model: Model, batch: Batch, inference: Inference, scene: int) -> Exhibit:
    objects, triples, found = inference.objects, inference.triples, model.found
    count = max(0, int(objects.count[scene]))
    mask = None if inference.masks is None else inference.masks[scene].numpy()
    labels = [found.labels[label] if label >= 0 else "" for label in objects.labels[scene, :count].tolist()]
    nodes = [
        Node(label=label, x=x, y=y, attributes=_named(values, found.attributes))
        for label, (x, y), values in zip(labels, _places(count, mask), objects.values[scene].tolist(), strict=False)
    ]
    arrows = [
        Arrow(
            subject=int(triples.subject[row]),
            predicate=model.graph.predicates[int(triples.predicate[row])],
            object=int(triples.object[row]),
            probability=float(triples.probability[row]),
        )
        for row in (triples.scene == scene).nonzero().flatten().tolist()
    ]
    exhibit = Exhibit(key=batch.keys[scene], found=SceneGraph(nodes=nodes, arrows=arrows))
    truth = batch.truth[scene] if batch.truth else None
    true_mask = None
    if mask is not None and batch.scenes.images is not None and inference.reconstruction is not None:
        exhibit.aspect = mask.shape[0] / mask.shape[1]
        exhibit.image = _png(batch.scenes.images[scene].numpy())
        exhibit.reconstruction = _png((inference.reconstruction[scene].float().clamp(0, 1) * 255).round().numpy())
        exhibit.mask = _png(_coloured(mask))
        if truth is not None and truth.mask is not None:
            true_mask = resize_masks(truth.mask, *mask.shape)
            exhibit.true_mask = _png(_coloured(true_mask))
    if truth is not None and truth.record is not None and "relations" in truth.record:
        exhibit.true = _true_graph(truth.record, true_mask)
    return exhibit


def _true_graph(record: Mapping[str, Any], mask: NDArray | None) -> SceneGraph:
    objects = record.get("objects") or ()
    places = _places(len(objects), mask)
    return SceneGraph(
        nodes=[Node(label=item.get("label") or "", x=x, y=y) for item, (x, y) in zip(objects, places, strict=True)],
        arrows=[
            Arrow(subject=item["subject"], predicate=str(item.get("predicate") or ""), object=item["object"])
            for item in record["relations"]
            if {item["subject"], item["object"]} <= set(range(len(objects)))
        ],
    )


def _named(values: Sequence[float], axes: Sequence[Attribute]) -> dict[str, float | str | None]:
    return {
        axis.name: None if math.isnan(value) else axis.words[int(value)] if axis.words else value
        for axis, value in zip(axes, values, strict=True)
    }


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
    colours = 255 * np.array([to_rgb(colour) for colour in PALETTE])
    return np.where(mask[..., None] > 0, colours[(mask.astype(int) - 1) % len(colours)], 244)


def _png(pixels: NDArray) -> str:
    return base64.b64encode(imagecodecs.png_encode(np.ascontiguousarray(pixels, np.uint8))).decode()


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
