"""Shards as an ordinary Ray dataset, for programs of the user's own."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.extensions import ArrowTensorArray

from lcm.data.schema import Schema
from lcm.data.splits import PARTS
from lcm.overrides import override
from lcm.perception.regions.measurement import Regions
from pipelines.data.blocks import from_block
from pipelines.data.chunk import Chunk
from pipelines.data.decoding import undamaged
from pipelines.data.prepared import prepare
from pipelines.data.settings import DataSettings
from pipelines.data.survey import Requested
from pipelines.data.table import Table
from pipelines.scene_table import attribute_column, box_column, list_column, word_column
from pipelines.shards.listing import list_shards


def read_scenes(url: str, supervision: Requested = "auto", **settings: object) -> ray.data.Dataset:
    """A row per scene, as training sees it in that mode. Keywords are the settings of the section `data`.

    Every scene is read before this returns, so that bad data raises `InputError` here and all blocks have one schema.
    Scenes that fit in the object store are not decoded again.
    """
    shards, chosen = list_shards(url), override(DataSettings(), settings)
    if not ray.is_initialized():  # As all of Ray Data's readers do.
        ray.init()
    data = prepare(shards, chosen, supervision)
    return data.dataset().map_batches(partial(_scenes, data.schema), batch_size=1, batch_format="pyarrow")


def _scenes(schema: Schema, block: pa.Table) -> Iterator[pa.Table]:
    if len(chunk := undamaged(from_block(block))):
        yield _rows(schema, chunk)


def _rows(schema: Schema, chunk: Chunk) -> pa.Table:
    table = Table([chunk], schema.model_copy(update={"image_size": None}), schema.max_objects)
    scenes = table.take(np.arange(len(chunk)))
    present = scenes.present.numpy()
    columns = {
        "shard": pa.repeat(chunk.shard, len(chunk)),
        "key": pa.array(chunk.keys, pa.string()),
        "part": word_column(schema.split.parts(chunk.places), PARTS),
        "group": pa.array(chunk.groups, pa.string()),
        "time": pa.array(chunk.places.time, from_pandas=True),
    }
    if scenes.regime is not None:
        columns["regime"] = word_column(scenes.regime.numpy(), schema.regimes)
    if schema.scene_attributes:
        columns["scene"] = attribute_column(scenes.scene_values.numpy(), schema.scene_attributes)
    fields = {"label": word_column(scenes.labels.numpy()[present], schema.labels)}
    if scenes.regions is not None:
        fields["box"] = box_column(Regions.of(scenes.regions.numpy()).box[present])
    if schema.attributes:
        fields["attributes"] = attribute_column(scenes.values.numpy()[present], schema.attributes)
    if schema.supervision != "none":
        columns["objects"] = list_column(present.sum(1), fields, unknown=chunk.count < 0)
    if chunk.images is not None:
        columns["image"] = ArrowTensorArray.from_numpy(chunk.images)
    return pa.table(columns)
