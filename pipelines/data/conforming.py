"""A chunk read as a trained model knows its attributes, whatever an importer made of a short table."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from lcm.data.frames.sharing import majority
from lcm.data.frames.table import match_columns
from lcm.data.schema import Attribute, Schema
from lcm.errors import InputError
from pipelines.data.chunk import Chunk, Column, to_column, unknown_target
from pipelines.shards.records import word


def conformed(chunk: Chunk, schema: Schema) -> Chunk:
    """Each attribute is named, belongs to objects or scenes, and holds numbers or categories, as `schema` says."""
    known = match_columns({*chunk.attributes, *chunk.scene_attributes, *chunk.intervened}, schema)
    objects, scenes = (
        {known[name].name if name in known else name: column for name, column in columns.items()}
        for columns in (chunk.attributes, chunk.scene_attributes)
    )
    owners = np.repeat(np.arange(len(chunk)), chunk.count.clip(0))
    of_objects, of_scenes = ({each.name for each in axes} for axes in (schema.attributes, schema.scene_attributes))
    for name in (of_objects - of_scenes) & (scenes.keys() - objects.keys()):
        values, categories = scenes.pop(name)
        objects[name] = Column(values[owners], categories)
    for name in (of_scenes - of_objects) & (objects.keys() - scenes.keys()):
        values, categories = objects.pop(name)
        shared, differing = majority(pa.array(values, from_pandas=True), owners, len(chunk))
        if 2 * differing.sum() > len(owners):
            raise InputError(f"{chunk.shard}: {name!r} differs within scenes, but the model knows it as the scene's")
        scenes[name] = Column(shared.to_numpy(zero_copy_only=False), categories)
    for columns, axes in ((objects, schema.attributes), (scenes, schema.scene_attributes)):
        columns |= {each.name: _as_known(columns[each.name], each) for each in axes if each.name in columns}
    intervened = {known[name].name if name in known else name: rows for name, rows in chunk.intervened.items()}
    names = {*of_objects, *of_scenes, *objects, *scenes}
    if of_objects and (unknown := intervened.keys() - names):
        raise unknown_target(chunk.shard, min(unknown), names)
    return replace(chunk, attributes=objects, scene_attributes=scenes, intervened=intervened)


def _as_known(column: Column, attribute: Attribute) -> Column:
    """Numbers as the categories that they spell. Any other column is unchanged."""
    if attribute.categories and not column.categories:
        spelled = to_column(attribute.name, [None if np.isnan(each) else word(each) for each in column.values.tolist()])
        return column if set(spelled.categories).isdisjoint(attribute.categories) else spelled
    return column
