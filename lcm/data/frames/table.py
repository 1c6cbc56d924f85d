"""A table with one row per object, cut into scenes. Without a scene or time column, each row is a scene."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import narwhals
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lcm.data.frames import identifiers, layout
from lcm.data.frames.cells import as_categories, as_names, read_values, tidy
from lcm.data.frames.codes import Codes, codes_of, first_rows, joint_codes
from lcm.data.frames.options import TableOptions
from lcm.data.frames.partition import Partition, partition, written_names
from lcm.data.frames.sharing import is_shared, majority
from lcm.data.frames.sheet import (
    MAX_ATTRIBUTES,
    MAX_CATEGORIES,
    Column,
    Sheet,
    by_name,
    flattened,
    frame_columns,
    is_readable,
    is_text,
)
from lcm.data.schema import Attribute, Schema
from lcm.errors import InputError

ROLES = ("scene", "label", "group", "time", "regime", "intervened")
_USUAL_NAMES = {
    "scene": ("scene", "sceneid", "scenename", "sceneindex", "sceneno", "scenenumber", "imageid", "image"),
    "label": ("label", "class"),
}


@dataclass(frozen=True)
class ObjectTable:
    """N objects in S scenes, in the order of the scenes' first rows. Scene s holds `starts[s]:starts[s + 1]`.

    A column is float64, or text for categories, with null where a value is missing. Names are sorted.
    """

    keys: list[str]  # [S]
    starts: NDArray[np.int64]  # [S + 1]
    rows: NDArray[np.int64]  # [N] each object's row in the input, from 0
    labels: Column | None  # [N]
    attributes: dict[str, Column]  # [N]
    scene_attributes: dict[str, Column]  # [S]
    set_aside: dict[str, Column]  # [N]
    """Columns that look like ids in this table, but may be attributes to a model that was trained on a longer one."""
    groups: list[str | None] | None  # [S]
    times: NDArray[np.float64] | None  # [S]
    regimes: Column | None  # [S]
    intervened: dict[str, NDArray[np.bool_]]  # [N], for the attributes that are intervened on somewhere
    left_out: dict[str, int]
    """How many cells or rows were left out, by the reason."""
    units: dict[str, str]
    """Of the columns that held times, or numbers with a unit."""
    roles: dict[str, str]
    """The columns that were taken for each of `ROLES`, where there is one."""

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, scenes: slice) -> Self:
        """A run of scenes. Its columns are copies, since a slice of one would be sent to a task whole."""
        first, last, _ = scenes.indices(len(self))
        objects = np.arange(self.starts[first], self.starts[last])
        return replace(
            self,
            keys=self.keys[scenes],
            starts=self.starts[first : last + 1] - self.starts[first],
            rows=self.rows[objects],
            labels=None if self.labels is None else self.labels.take(objects),
            attributes=_take(self.attributes, objects),
            scene_attributes=_take(self.scene_attributes, np.arange(first, last)),
            set_aside=_take(self.set_aside, objects),
            groups=None if self.groups is None else self.groups[scenes],
            times=None if self.times is None else self.times[scenes],
            regimes=None if self.regimes is None else self.regimes.take(np.arange(first, last)),
            intervened={name: marked[objects] for name, marked in self.intervened.items()},
        )


def read_frame(frame: Any, options: TableOptions, schema: Schema | None = None) -> ObjectTable:
    """A pandas, Polars or Arrow frame, read as the same cells in a file would be.

    >>> table = read_frame(pa.table({"scene": ["a", "b", "a"], "mass": ["2 kg", "5 kg", "3 kg"]}), TableOptions())
    >>> table.keys, table.rows.tolist(), table.attributes["mass"].to_pylist(), table.units
    (['a', 'b'], [0, 2, 1], [2.0, 3.0, 5.0], {'mass': 'kg'})
    """
    columns = frame_columns(frame)
    if options.columns:
        if len(options.columns) != len(columns):
            raise InputError(f"--columns gives {len(options.columns)} names for {len(columns)} columns")
        columns = [(name, column) for name, (_, column) in zip(options.columns, columns, strict=True)]
    elif not schema and _may_be_misread(frame):
        layout.refuse_misread_frame(columns)
    return read_sheet(Sheet(by_name(columns), np.arange(len(columns[0][1]) if columns else 0) + 1), options, schema)


def read_sheet(sheet: Sheet, options: TableOptions, schema: Schema | None = None) -> ObjectTable:
    """With a model's `schema`, that says which columns are attributes, and of what kind; otherwise their cells do."""
    reader = _Reader(sheet, options, schema)
    labels = reader.labels()
    times = reader.times()
    intervened = reader.intervened()
    cut = reader.partition(times)
    reader.parse()
    order = np.argsort(cut.scenes, kind="stable")
    firsts = first_rows(cut.scenes)
    attributes, scene_attributes = reader.attributes(cut)
    return ObjectTable(
        cut.keys,
        np.concatenate([[0], np.cumsum(np.bincount(cut.scenes))]),
        reader.rows[order],
        None if labels is None else labels.take(order),
        _take(attributes, order),
        scene_attributes,
        _take(reader.set_aside, order),
        None if cut.groups is None else cut.groups.take(firsts).to_pylist(),
        None if times is None else times.to_numpy()[firsts],
        reader.regimes(cut),
        {name: marked[order] for name, marked in intervened.items() if name in attributes | scene_attributes},
        reader.left_out,
        reader.units,
        reader.roles,
    )


class _Reader:
    """The steps of reading, in order. `_columns` shrinks to the attributes, and messages quote `_sheet`."""

    def __init__(self, sheet: Sheet, options: TableOptions, schema: Schema | None) -> None:
        self._options, self._schema = options, schema
        self.left_out = {what: count for what, count in sheet.left_out.items() if count}
        self.set_aside: dict[str, Column] = {}
        self.units: dict[str, str] = {}
        self._written = list(sheet.columns)
        self._sheet, self._columns = self._usable_columns(sheet)
        self.rows = self._keep_object_rows()
        self._known = match_columns(self._columns, schema) if schema else {}
        self._categorical = _choose(options.categories, self._columns, "--categories")
        self._kept = {*self._known, *self._categorical, *_choose(options.keep, self._columns, "--keep")}
        self.roles = _roles(self._columns, options, self._kept)

    def labels(self) -> Column | None:
        return as_categories(as_names(self._columns[name])) if (name := self.roles.get("label")) else None

    def times(self) -> Column | None:
        if not (name := self.roles.get("time")):
            return None
        times, self.units = read_values(self._sheet, {name: self._columns[name]}, self._options, [name])
        self._sheet.refuse(name, times[name].is_null(), "is no time, which --time needs in every row")
        return times[name]

    def intervened(self) -> dict[str, NDArray[np.bool_]]:
        """By attribute, the rows [N] that name it. A column that is left out may be named too."""
        if not (column := self.roles.get("intervened")):
            return {}
        known = (*self._schema.attributes, *self._schema.scene_attributes) if self._schema else ()
        names = {*self._written, *self._columns, *(each.name for each in known)} - {*self.roles.values()}
        cells = as_names(self._columns[column]).fill_null("").dictionary_encode()
        codes, listing = cells.indices.to_numpy(), dict[str, list[int]]()
        for code, cell in enumerate(cells.dictionary.to_pylist()):
            for wanted in filter(None, map(str.strip, cell.split(";"))):
                if not (name := _find(wanted, names)):
                    why = f"names {wanted!r:.40}, which is not one of {', '.join(sorted(names)):.300}"
                    self._sheet.refuse(column, codes == code, why)
                else:
                    listing.setdefault(self._known[name].name if name in self._known else name, []).append(code)
        return {name: np.isin(codes, listing[name]) for name in sorted(listing)}

    def regimes(self, cut: Partition) -> Column | None:
        if not (column := self.roles.get("regime")):
            return None
        names, firsts = written_names(self._sheet.columns[column]), first_rows(cut.scenes)
        codes = codes_of(names)
        why = "differs from the first row of its scene; if scenes are named afresh in each regime, add --group"
        self._sheet.refuse(column, codes != codes[firsts][cut.scenes], why)
        return names.take(firsts)

    def partition(self, times: Column | None) -> Partition:
        self._columns = {name: each for name, each in self._columns.items() if name not in self.roles.values()}
        free = {name: column for name, column in self._columns.items() if name not in self._kept}
        cut = partition(self._sheet, self.roles, times, free)
        if cut.group_column in free and cut.groups is not None:
            self._columns[str(cut.group_column)] = cut.groups
            self._set_aside(str(cut.group_column), "taken as the scenes' group")
        return cut

    def parse(self) -> None:
        """Turn the columns that may be attributes into numbers or categories."""
        categorical = {}
        for name, column in list(self._columns.items()):
            if column.null_count == len(column):
                self._leave_out(name, "empty")
            elif self._schema and name not in self._known:
                self._leave_out(name, "unknown to the model")
            elif name not in self._kept and (why := identifiers.named_reason(name, column)):
                self._leave_out(name, why)
            elif self._is_categorical(name, column):
                categorical[name] = as_names(column)
        unparsed = {name: column for name, column in self._columns.items() if name not in categorical}
        parsed, units = read_values(self._sheet, unparsed, self._options, self._known)
        self._columns = parsed | categorical
        self.units |= units

    def attributes(self, cut: Partition) -> tuple[dict[str, Column], dict[str, Column]]:
        """Those of objects [N] and those of scenes [S]."""
        if self._schema:
            shared = {name for name in self._columns if self._known[name] in self._schema.scene_attributes}
        else:
            shared = {name for name, each in self._columns.items() if is_shared(each, cut.scenes)}
            self._set_ids_aside(cut, shared)
            shared = shared if self._columns.keys() - shared else set()
        if not 0 < len(self._columns) <= MAX_ATTRIBUTES:
            reasons = "".join(f"; left out {what}" for what in self.left_out)
            needed = f"a table needs between 1 and {MAX_ATTRIBUTES} columns of attributes"
            raise InputError(f"{needed}, and this has {len(self._columns):,}{reasons:.400}")
        of_objects, of_scenes = {}, {}
        for name, column in self._columns.items():
            column = as_categories(column) if is_text(column) else column
            meant = self._known[name].name if self._schema else name
            if name not in shared:
                of_objects[meant] = column
                continue
            of_scenes[meant], differing = majority(column, cut.scenes, len(cut.keys))
            if self._schema and 2 * differing.sum() > len(column):
                self._sheet.refuse(name, differing, "differs within its scene, but the model knows it as the scene's")
            self._count(f"cells of column {name!r}: they differ from the rest of their scene", int(differing.sum()))
        return dict(sorted(of_objects.items())), dict(sorted(of_scenes.items()))

    def _usable_columns(self, sheet: Sheet) -> tuple[Sheet, dict[str, Column]]:
        if not sheet.height:
            raise InputError("the table has no rows")
        self._columns = dict(sheet.columns)
        for name in _choose(self._options.drop, self._columns, "--drop"):
            self._leave_out(name, "named by --drop")
        sheet = sheet._replace(columns=by_name(part for item in self._columns.items() for part in flattened(*item)))
        self._columns = dict(sheet.columns)
        for name, column in sheet.columns.items():
            if not is_readable(column):
                self._leave_out(name, "neither numbers nor text")
                continue
            self._columns[name] = tidy(column, self._options.missing)
            if layout.ROW_NUMBERS.fullmatch(name):
                self._leave_out(name, "row numbers")
        margins = layout.unnamed_columns(sheet, self._columns)
        if not (columns := {name: column for name, column in self._columns.items() if name not in margins}):
            raise InputError("the table has no column of numbers or text")
        return sheet, columns

    def _keep_object_rows(self) -> Codes:
        others = layout.other_rows(self._columns)
        for what, found in others.items():
            self._count(what, int(found.sum()))
        rows = np.flatnonzero(~np.any(list(others.values()), axis=0))
        if not len(rows):
            raise InputError("the table has no rows with a value")
        if len(rows) < self._sheet.height:
            self._sheet = self._sheet._replace(columns=_take(self._sheet.columns, rows), lines=self._sheet.lines[rows])
            self._columns = _take(self._columns, rows)
        if not self._schema:
            layout.refuse_totals(self._sheet, self._columns)
        return rows

    def _is_categorical(self, name: str, column: Column) -> bool:
        if name in self._known:
            return bool(self._known[name].categories)
        return name in self._categorical or (name not in self._kept and identifiers.is_code(name, column))

    def _set_ids_aside(self, cut: Partition, shared: Collection[str]) -> None:
        """An id is repeated along with its row, so only the first of equal rows is looked at."""
        columns = dict(self._columns)
        scenes = [cut.scenes] if len(cut.keys) < len(cut.scenes) else []
        distinct = first_rows(joint_codes(chain(scenes, map(codes_of, columns.values())))) if columns else cut.scenes
        groups = None if cut.groups is None else codes_of(cut.groups)
        for name in [name for name in columns if name not in {*self._kept, *self.units}]:
            rows = first_rows(cut.scenes) if name in shared else distinct
            rows = rows[np.asarray(columns[name].is_valid())[rows]]
            others = (each.take(rows) for other, each in columns.items() if other != name and not is_text(each))
            within = (cut.scenes[rows], None if groups is None else groups[rows])
            if len(rows) and (why := identifiers.patterned_reason(name, columns[name].take(rows), *within, others)):
                self._set_aside(name, f"{why}; --keep overrides")

    def _set_aside(self, name: str, why: str) -> None:
        """A column with more values than any model has categories owes its look to more than the table's length."""
        if pc.count_distinct(self._columns[name]).as_py() <= MAX_CATEGORIES:
            self.set_aside[name] = self._columns[name]
        self._leave_out(name, why)

    def _leave_out(self, name: str, why: str) -> None:
        column = self._columns.pop(name)
        self._count(f"cells of column {name!r}: {why}", len(column) - column.null_count or len(column))

    def _count(self, what: str, count: int) -> None:
        if count:
            self.left_out[what] = self.left_out.get(what, 0) + int(count)


def _may_be_misread(frame: Any) -> bool:
    """Whether the names may be a text file's first line. Those of an Arrow table are trusted, as Parquet's are."""
    if narwhals.dependencies.is_pandas_dataframe(frame):
        return all(isinstance(name, str) for name in frame.columns)
    return not isinstance(frame, pa.Table)


def _take(columns: Mapping[str, Column], rows: Codes) -> dict[str, Column]:
    return {name: column.take(rows) for name, column in columns.items()}


def _find(wanted: str, names: Collection[str]) -> str | None:
    """The one name that is meant, in whatever letter case."""
    matches = [wanted] if wanted in names else [name for name in names if name.casefold() == wanted.casefold()]
    return matches[0] if len(matches) == 1 else None


def _choose(wanted: Collection[str], names: Collection[str], flag: str) -> list[str]:
    found = {_find(each, names): each for each in wanted}
    if None in found:
        raise InputError(f"{flag} {found[None]!r} is not one of {', '.join(sorted(names)):.300}")
    return [name for name in names if name in found]


def match_columns(names: Collection[str], schema: Schema) -> dict[str, Attribute]:
    """The attribute that each column holds. One that is spelled exactly has the first claim."""
    attributes = sorted((*schema.attributes, *schema.scene_attributes), key=lambda attribute: attribute.name in names)
    return {name: attribute for attribute in attributes if (name := _find(attribute.name, names))}


def _roles(names: Collection[str], options: TableOptions, kept: Collection[str]) -> dict[str, str]:
    """The columns of the `ROLES`, where there is one."""
    given = {role: getattr(options, role) for role in ROLES}
    roles = {role: _choose([wanted], names, f"--{role}")[0] for role, wanted in given.items() if wanted}
    free = {identifiers.plain_name(name): name for name in list(names)[::-1] if name not in {*roles.values(), *kept}}
    for role, usual in _USUAL_NAMES.items():
        if found := [free[name] for name in usual if name in free]:
            roles.setdefault(role, found[0])
    return roles
