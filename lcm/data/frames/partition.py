"""Which rows of a table make a scene, and which scenes a group."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from lcm.data.frames.cells import as_names
from lcm.data.frames.codes import Codes, codes_of, first_rows, is_constant_within, joint_codes
from lcm.data.frames.identifiers import find_group, find_recording
from lcm.data.frames.keys import make_key
from lcm.data.frames.sheet import MAX_OBJECTS, Column, Sheet, is_text
from lcm.errors import InputError


class Partition(NamedTuple):
    """Scenes are numbered in the order of their first rows."""

    keys: list[str]  # [S]
    scenes: Codes  # [N]
    groups: Column | None  # [N]
    group_column: str | None


def partition(sheet: Sheet, roles: Mapping[str, str], times: Column | None, free: Mapping[str, Column]) -> Partition:
    """Cut by the columns of the `roles` scene and group, and by `times` [N]. The group may be found among `free`.

    A scene's name need only be unique within its group, and a named scene that spans several times is a group. With
    neither names nor times, each row is a scene.
    """
    scene, group = roles.get("scene"), roles.get("group")
    parts = [written_names(sheet.columns[scene])] if scene else []
    if scene and (row := pc.index(parts[0].is_null(), True).as_py()) >= 0:
        raise InputError(f"{sheet.place(row)} names no scene")
    if times is not None and not (parts and is_constant_within(times, codes_of(parts[0]))):
        group = group or scene
        parts.append(as_names(times))
    scenes = joint_codes(map(codes_of, parts)) if parts else np.arange(sheet.height)
    group = group or (find_recording(free, scenes) if parts else None) or find_group(free, scenes)
    groups = None if group is None else written_names(free.get(group, sheet.columns[group]))
    if not parts:
        return Partition([f"{row:09d}" for row in range(sheet.height)], scenes, groups, group)
    if group and groups is not None and (not scene or not is_constant_within(groups, scenes)):
        sheet.refuse(group, groups.is_null(), "names no group, which is needed to tell the scenes apart")
        parts.insert(0, groups)
        scenes = joint_codes(map(codes_of, parts))
    keys = list(map(make_key, pc.binary_join_element_wise(*parts, "/").take(first_rows(scenes)).to_pylist()))
    if (sizes := np.bincount(scenes)).max() > MAX_OBJECTS:
        raise InputError(f"the scene {keys[sizes.argmax()]!r} has {sizes.max():,} rows; the limit is {MAX_OBJECTS}")
    if len(set(keys)) < len(keys):
        raise InputError(f"scenes of different groups would share the key {Counter(keys).most_common(1)[0][0]!r}")
    return Partition(keys, scenes, groups, group)


def written_names(column: Column) -> Column:
    """Only an empty cell names nothing: `NA` may be a name."""
    if is_text(column):
        column = pc.utf8_normalize(pc.utf8_trim_whitespace(column), "NFC")
        column = pc.if_else(pc.equal(column, ""), None, column)
    return as_names(column)
