"""A batch's inference as the Arrow table that `lcm infer` writes, built column by column."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lcm.data.schema import Attribute, Schema
from lcm.inference import Inference, Triples
from lcm.metrics.masks import resize_masks
from pipelines.data.mapping import Batch
from pipelines.shards.images import encode_ids

FORMAT = {"lcm.format": "1"}


def scene_table(batch: Batch, inference: Inference, found: Schema, predicates: Sequence[str]) -> pa.Table:
    """One row per scene. Parquet has no empty struct, so `scene` and `attributes` are left out if they would be.

    `objects` is null for a scene that lists none to a model that detects none.
    """
    objects = inference.objects.to("cpu")
    present = objects.present.numpy()
    if inference.masks is None:
        labels = pa.array(batch.labels, pa.list_(pa.string())).flatten()
        masks = pa.array(batch.instances, pa.binary()) if batch.instances else pa.nulls(len(objects), pa.binary())
    else:
        labels = word_column(objects.labels.numpy()[present], found.labels)
        masks = _encode_masks(inference.masks.cpu().numpy(), batch.sizes)
    fields = {"label": labels}
    if inference.boxes is not None:
        fields["box"] = box_column(inference.boxes.cpu().numpy()[present])
    if found.attributes:
        fields["attributes"] = attribute_column(objects.values.numpy()[present], found.attributes)
    columns = {"shard": pa.repeat(batch.shard, len(objects)), "key": pa.array(batch.keys, pa.string())}
    columns["group"] = pa.array(batch.groups, pa.string())
    columns["time"] = pa.array(np.asarray(batch.scenes.time), pa.float64(), from_pandas=True)
    if found.scene_attributes:
        columns["scene"] = attribute_column(objects.scene_values.numpy(), found.scene_attributes)
    columns["objects"] = list_column(present.sum(1), fields, unknown=objects.count.numpy() < 0)
    columns["relations"] = _relations(inference.triples, len(objects), predicates)
    typicality = [None] * len(objects) if inference.typicality is None else inference.typicality.numpy()
    columns["typicality"] = pa.array(typicality, pa.float64())
    return pa.table(columns | {"mask": masks}, metadata=FORMAT)


def word_column(indexes: NDArray, words: Sequence[str]) -> pa.Array:
    known = indexes >= 0
    return pa.array(words, pa.string()).take(pa.array(np.where(known, indexes, 0).astype(np.int64), mask=~known))


def attribute_column(values: NDArray, axes: Sequence[Attribute]) -> pa.StructArray:
    columns = [
        word_column(column, axis.categories) if axis.categories else pa.array(column, pa.float64(), from_pandas=True)
        for axis, column in zip(axes, np.ascontiguousarray(values.T, np.float64), strict=True)
    ]
    return pa.StructArray.from_arrays(columns, [axis.name for axis in axes])


def box_column(boxes: NDArray) -> pa.ListArray:
    absent, offsets = pa.array(np.isnan(boxes[:, 0])), pa.array(4 * np.arange(len(boxes) + 1), pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.array(boxes.ravel(), from_pandas=True), mask=absent)


def list_column(lengths: NDArray, fields: dict[str, pa.Array], unknown: NDArray | None = None) -> pa.ListArray:
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    items = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    return pa.ListArray.from_arrays(offsets, items, mask=None if unknown is None else pa.array(unknown))


def _relations(triples: Triples, scenes: int, predicates: Sequence[str]) -> pa.ListArray:
    fields = {
        "subject": pa.array(triples.subject.cpu().numpy(), pa.int32()),
        "predicate": word_column(triples.predicate.cpu().numpy(), predicates),
        "object": pa.array(triples.object.cpu().numpy(), pa.int32()),
        "probability": pa.array(triples.probability.double().cpu().numpy()),
    }
    return list_column(np.bincount(triples.scene.cpu().numpy(), minlength=scenes), fields)


def _encode_masks(masks: NDArray, sizes: Sequence[tuple[int, int] | None]) -> pa.Array:
    encoded = [size and encode_ids(resize_masks(mask, *size)) for mask, size in zip(masks, sizes, strict=True)]
    return pa.array(encoded, pa.binary())
