"""Settings by dotted name, as flags, files and `lcm.fit` give them."""

import difflib
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, get_args

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from lcm.errors import InputError
from lcm.section import Section

FORMAT = 1
"""The version of saved settings, under the key `format`."""


@cache
def fields_of(kind: type[Section]) -> dict[str, FieldInfo]:
    """Every setting by its dotted name."""
    fields: dict[str, FieldInfo] = {}
    for name, field in kind.model_fields.items():
        inner = fields_of(type(field.default)) if isinstance(field.default, Section) else None
        fields |= {name: field} if inner is None else {f"{name}.{each}": inner[each] for each in inner}
    return fields


def flatten(tree: Mapping[Any, Any], fields: Collection[str], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted names. A setting whose value is itself a mapping stays whole."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = prefix + str(key).strip().lower().replace("-", "_")
        if not any(field.startswith(f"{name}.") for field in fields):
            entries = {name: value}
        elif value is None or isinstance(value, Mapping):
            entries = flatten(value or {}, fields, f"{name}.")
        else:
            example = next(field for field in fields if field.startswith(f"{name}."))
            raise InputError(f"{name} is a section, not a setting: set one such as {example}")
        if twice := sorted(flat.keys() & entries.keys()):
            raise InputError(f"{twice[0]} is set twice")
        flat |= entries
    return flat


def override[S: Section](settings: S, changes: Mapping[str, Any]) -> S:
    """`settings` with `changes`, whose names are dotted or nested. `tune.space.seed` sets one entry of `tune.space`."""
    tree, fields = settings.model_dump(), fields_of(type(settings))
    for name, value in flatten(changes, fields).items():
        field = _field(name, fields)
        *sections, leaf = field.split(".")
        section = tree
        for key in sections:
            section = section[key]
        if name == field:
            section[leaf] = _as_meant(name, fields[name], value)
        elif isinstance(section[leaf], dict):
            section[leaf][name.removeprefix(f"{field}.")] = value
        else:
            raise InputError(f"unknown setting {name}; did you mean {field}?")
    try:
        return settings.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error, fields)) from None


def to_yaml(settings: Section) -> str:
    """The text of a file that `--config` takes."""
    return yaml.safe_dump({"format": FORMAT, **settings.model_dump(mode="json")}, sort_keys=False, allow_unicode=True)


def _as_meant(name: str, field: FieldInfo, value: Any) -> Any:
    """One item stands for a list of one, and a choice may be in any letter case."""
    if isinstance(value, bool) and not isinstance(field.default, bool):  # pydantic would take it for 0 or 1.
        raise InputError(f"{name} = {value}: is not a switch")
    if not isinstance(value, str):
        return value
    if isinstance(field.default, tuple):
        return [value]
    choices = [choice for part in get_args(field.annotation) for choice in get_args(part) or [part]]
    return next(
        (choice for choice in choices if isinstance(choice, str) and choice.lower() == value.strip().lower()), value
    )


def _field(name: str, fields: Collection[str]) -> str:
    for field in fields:
        if name == field or name.startswith(f"{field}."):
            return field
    close = [field for field in fields if field.endswith(f".{name}")] or difflib.get_close_matches(name, fields, 1)
    hint = f"did you mean {' or '.join(close)}?" if close else "`lcm settings` lists them all"
    raise InputError(f"unknown setting {name}; {hint}")


def _explain(error: ValidationError, fields: Collection[str]) -> str:
    """The first bad value. One that may have several types fails once for each, and gets all the reasons."""
    problems = error.errors()
    place = ".".join(map(str, problems[0]["loc"]))
    name = next((field for field in fields if f"{place}.".startswith(f"{field}.")), place)
    reasons = dict.fromkeys(
        problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
        for problem in problems
        if ".".join(map(str, problem["loc"])).startswith(name) and repr(problem["input"]) == repr(problems[0]["input"])
    )
    value = f" = {problems[0]['input']!r}" if name in fields else ""
    return f"{name or 'settings'}{value}: {', or '.join(reasons)}"


def dotted(settings: Section) -> dict[str, Any]:
    """Every setting's value, as JSON holds it, by its dotted name."""
    return flatten(settings.model_dump(mode="json"), fields_of(type(settings)))
