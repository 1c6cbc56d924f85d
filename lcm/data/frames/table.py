"""A table with one row per object, cut into scenes. Without a scene or time column, each row is a scene."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lcm.data.frames import identifiers
from lcm.data.frames.cells import as_categories, as_names, read_values, tidy
from lcm.data.frames.identifiers import Owners, codes_of, is_constant_within, pair_codes, plain_name
from lcm.data.frames.keys import make_key
from lcm.data.frames.options import TableOptions
from lcm.data.frames.sheet import MAX_ATTRIBUTES, Column, Sheet, by_name, flattened, frame_columns, is_readable, is_text
from lcm.data.schema import Attribute, Schema
from lcm.errors import InputError

_USUAL_NAMES = {
    "scene": ("scene", "sceneid", "scenename", "sceneindex", "sceneno", "scenenumber", "imageid", "image"),
    "label": ("label", "class"),
}
_ROW_NUMBERS = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")
_MAX_OBJECTS = 255
"""The default of `data.max_objects`, so that a table which imports also trains."""
_CONVINCING_ROWS = 30
"""A column that never differs within a scene belongs to the scene if chance would have made this many rows differ."""
_SHARED_AGREEMENT = 0.85
"""So does one whose rows agree this much more often than by chance: with 5% of cells spoilt, 90% of pairs agree."""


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
    groups: list[str | None] | None  # [S]
    times: NDArray[np.float64] | None  # [S]
    left_out: dict[str, int]
    """How many cells were left out, by their column and the reason."""
    units: dict[str, str]
    """Of the columns that held times, or numbers with a unit."""
    roles: dict[str, str]
    """The columns that were taken as `scene`, `label`, `group` and `time`, where there is one."""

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
            attributes={name: column.take(objects) for name, column in self.attributes.items()},
            scene_attributes={name: each.take(np.arange(first, last)) for name, each in self.scene_attributes.items()},
            groups=None if self.groups is None else self.groups[scenes],
            times=None if self.times is None else self.times[scenes],
        )


class _Partition(NamedTuple):
    keys: list[str]  # [S]
    owners: Owners  # [N]
    groups: Column | None  # [N]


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
    return read_sheet(Sheet(by_name(columns)), options, schema)


def read_sheet(sheet: Sheet, options: TableOptions, schema: Schema | None = None) -> ObjectTable:
    """With a model's `schema`, that says which columns are attributes, and of what kind; otherwise their cells do."""
    total = len(next(iter(sheet.columns.values()), ()))
    if not total:
        raise InputError("the table has no rows")
    left_out: dict[str, int] = {}
    columns = dict(sheet.columns)

    def leave_out(name: str, why: str | None) -> None:
        if why:
            column = columns.pop(name)
            left_out[f"cells of column {name!r}: {why}"] = len(column) - column.null_count or len(column)

    for name in {_choose(wanted, columns, "--drop"): None for wanted in options.drop}:
        leave_out(name, "named by --drop")
    sheet = sheet._replace(columns=by_name(part for item in columns.items() for part in flattened(*item)))
    columns = dict(sheet.columns)
    for name, column in sheet.columns.items():
        leave_out(name, "row numbers" if _ROW_NUMBERS.fullmatch(name) else None if is_readable(column) else "raw data")
    columns = {name: tidy(column, options.missing) for name, column in columns.items()}

    known = _match(columns, schema) if schema else {}
    kept = {*known, *(_choose(wanted, columns, "--keep") for wanted in options.keep)}
    roles = _roles(columns, options, kept)
    times = None
    units: dict[str, str] = {}
    if time := roles.get("time"):
        parsed, units = read_values(sheet, {time: columns[time]}, options, [time])
        sheet.refuse(time, (times := parsed[time]).is_null(), "is no time, which --time needs in every row")
    labels = as_categories(as_names(columns[roles["label"]])) if "label" in roles else None
    others = {name: column for name, column in columns.items() if name not in {*roles.values(), *kept}}
    scenes, group = _partition(sheet, columns, roles, times, others)
    if group:
        leave_out(group, "taken as the scenes' group")
    columns = {name: column for name, column in columns.items() if name not in roles.values()}
    for name, column in list(columns.items()):
        if column.null_count == total:
            leave_out(name, "empty")
        elif schema and name not in known:
            leave_out(name, "unknown to the model")
        elif name not in kept:
            leave_out(name, identifiers.named_reason(name, column, scenes.owners, scenes.groups is not None))

    categorical = {
        name: as_names(column)
        for name, column in columns.items()
        if (known[name].categories if name in known else name not in kept and identifiers.is_code(name, column))
    }
    unparsed = {name: column for name, column in columns.items() if name not in categorical}
    columns, found_units = read_values(sheet, unparsed, options, known.keys())
    columns |= categorical
    units |= found_units

    order = np.argsort(scenes.owners, kind="stable")
    starts = np.searchsorted(scenes.owners[order], np.arange(len(scenes.keys) + 1))
    firsts = order[starts[:-1]]
    if schema:
        shared = {name for name in columns if known[name] in schema.scene_attributes}
    else:
        shared = {name for name in columns if _is_shared(codes_of(columns[name])[order], scenes.owners[order])}
        distinct = _distinct_rows([pa.array(scenes.owners)] * (len(scenes.keys) < total) + list(columns.values()))
        for name in [name for name in columns if name not in {*kept, *units}]:
            rows = firsts if name in shared else distinct
            within = [scenes.owners[rows]] + ([] if scenes.groups is None else [codes_of(scenes.groups)[rows]])
            leave_out(name, identifiers.patterned_reason(name, columns[name].take(rows), within))
        shared = shared if columns.keys() - shared else set()
    if not 0 < len(columns) <= MAX_ATTRIBUTES:
        reasons = "".join(f"; left out {what}" for what in left_out)
        raise InputError(f"a table needs between 1 and {MAX_ATTRIBUTES} columns of attributes{reasons:.400}")

    attributes, scene_attributes = {}, {}
    for name, column in columns.items():
        column = as_categories(column) if is_text(column) else column
        meant = known[name].name if name in known else name
        if name not in shared:
            attributes[meant] = column.take(order)
            continue
        scene_attributes[meant], differing = _majority(column, scenes.owners, len(scenes.keys))
        if schema and 2 * differing.sum() > total:
            sheet.refuse(name, differing, "differs within its scene, but the model knows it as a scene attribute")
        if differing.any():
            left_out[f"cells of column {name!r}: they differ from the rest of their scene"] = int(differing.sum())
    return ObjectTable(
        scenes.keys,
        starts,
        order,
        None if labels is None else labels.take(order),
        dict(sorted(attributes.items())),
        dict(sorted(scene_attributes.items())),
        None if scenes.groups is None else scenes.groups.take(firsts).to_pylist(),
        None if times is None else times.to_numpy()[firsts],
        left_out,
        units,
        roles,
    )


def _find(wanted: str, names: Collection[str]) -> str | None:
    """The one name that is meant, in whatever letter case."""
    matches = [wanted] if wanted in names else [name for name in names if name.casefold() == wanted.casefold()]
    return matches[0] if len(matches) == 1 else None


def _choose(wanted: str, names: Collection[str], flag: str) -> str:
    if (name := _find(wanted, names)) is None:
        raise InputError(f"{flag} {wanted!r} is not one of {', '.join(sorted(names)):.300}")
    return name


def _match(names: Collection[str], schema: Schema) -> dict[str, Attribute]:
    """The attribute that each column holds. One that is spelled exactly has the first claim."""
    attributes = sorted((*schema.attributes, *schema.scene_attributes), key=lambda attribute: attribute.name in names)
    return {name: attribute for attribute in attributes if (name := _find(attribute.name, names))}


def _roles(names: Collection[str], options: TableOptions, kept: Collection[str]) -> dict[str, str]:
    """The columns of the roles `scene`, `label`, `group` and `time`, where there is one."""
    given = {role: getattr(options, role) for role in ("scene", "label", "group", "time")}
    roles = {role: _choose(wanted, names, f"--{role}") for role, wanted in given.items() if wanted}
    free = {plain_name(name): name for name in reversed(list(names)) if name not in {*roles.values(), *kept}}
    for role, usual in _USUAL_NAMES.items():
        if found := [free[name] for name in usual if name in free]:
            roles.setdefault(role, found[0])
    return roles


def _partition(
    sheet: Sheet, columns: dict[str, Column], roles: dict[str, str], times: Column | None, others: dict[str, Column]
) -> tuple[_Partition, str | None]:
    """The scenes and their groups, and the one of `others` that was taken as the group, if any.

    A scene's name need only be unique within its group, and a named scene that spans several times is a group.
    """
    total = len(next(iter(columns.values())))
    group = roles.get("group")
    parts: list[Column] = []
    if scene := roles.get("scene"):
        names = tidy(sheet.columns[scene], ()) if not is_text(columns[scene]) else _trimmed(sheet.columns[scene])
        if (row := pc.index(names.is_null(), True).as_py()) >= 0:
            raise InputError(f"{sheet.place(row)} names no scene")
        parts.append(pc.utf8_normalize(as_names(names), "NFC"))
    if times is not None and not (parts and is_constant_within(times, codes_of(parts[0]))):
        group = group or scene
        parts.append(as_names(times))
    owners = _owners(parts, total)
    if parts and not group:
        unsplit = (
            name for name in others if identifiers.is_recording(name) and identifiers.is_code(name, others[name])
        )
        group = next((name for name in unsplit if not is_constant_within(others[name], owners)), None)
    group = group or identifiers.find_group(others, owners)
    groups = None if group is None else pc.utf8_normalize(as_names(columns[group]), "NFC")
    if groups is not None and parts and (not scene or not is_constant_within(groups, owners)):
        sheet.refuse(str(group), groups.is_null(), "names no group, which is needed to tell the scenes apart")
        parts.insert(0, groups)
        owners = _owners(parts, total)
    if not parts:
        return _Partition([f"{row:09d}" for row in range(total)], owners, groups), group if group in others else None
    _, firsts, sizes = np.unique(owners, return_index=True, return_counts=True)
    names = [part.take(firsts).to_pylist() for part in parts]
    keys = [make_key("/".join(name)) for name in zip(*names, strict=True)]
    if sizes.max() > _MAX_OBJECTS:
        raise InputError(f"the scene {keys[sizes.argmax()]!r} has {sizes.max():,} rows; the limit is {_MAX_OBJECTS}")
    return _Partition(keys, owners, groups), group if group in others else None


def _trimmed(names: Column) -> Column:
    """Only an empty cell names no scene: `NA` may be a name."""
    names = pc.utf8_trim_whitespace(names)
    return pc.if_else(pc.equal(names, ""), None, names)


def _owners(parts: Iterable[Column], total: int) -> Owners:
    """[N] Rows that agree in all `parts` get one number. With no parts, each row has its own."""
    codes = [codes_of(part) for part in parts] or [np.arange(total)]
    while len(codes) > 1:
        codes.append(pair_codes(codes.pop(), codes.pop()))
    return codes[0]


def _distinct_rows(columns: list[Column]) -> NDArray[np.int64]:
    """The first of each set of equal rows. An id is repeated along with its row."""
    return np.unique(_owners(columns, 0), return_index=True)[1]


def _is_shared(codes: NDArray[np.int64], owners: Owners) -> bool:
    """Whether a column is a scene attribute: neighbours in a scene agree in it far more often than by chance.

    `codes` [N] are sorted by their scenes, `owners` [N]. The chance that two cells agree is Σ p², over values' shares.
    """
    codes, owners = codes[codes >= 0], owners[codes >= 0]
    agree = (np.diff(codes) == 0)[np.diff(owners) == 0]
    chance = ((np.bincount(codes) / max(len(codes), 1)) ** 2).sum()
    return len(agree) * (1 - chance) >= _CONVINCING_ROWS and (agree.all() or agree.mean() - chance >= _SHARED_AGREEMENT)


def _majority(column: Column, owners: Owners, scenes: int) -> tuple[Column, NDArray[np.bool_]]:
    """The value [S] that most cells of each scene hold, or null; and which cells [N] hold another."""
    codes = codes_of(column)
    pairs, present = pair_codes(owners, codes), codes >= 0
    wins = present & (2 * np.bincount(pairs)[pairs] > np.bincount(owners[present], minlength=scenes)[owners])
    rows = np.full(scenes, -1)
    rows[owners[wins]] = np.flatnonzero(wins)
    return column.take(pa.array(rows, mask=rows < 0)), present & ~wins
