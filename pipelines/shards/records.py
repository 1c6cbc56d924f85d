"""A scene's JSON, checked and brought into one form."""

import json
import math
import reprlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from pipelines.shards.limits import Limits
from pipelines.shards.problems import Damage

Values = dict[str, float | int | str | None]

_PLAIN = frozenset({float, int, str, type(None)})


class Record(NamedTuple):
    """Object i has `labels[i]` and `attributes[i]`. Both are empty, and `listed` is False, without `objects`."""

    listed: bool
    labels: list[str | None]
    attributes: list[Values]
    scene: Values
    group: str | None = None
    time: float = math.nan
    boxes: Sequence[Any] = ()
    """As they are written. Only a mode that reads them checks them."""
    regime: str | None = None
    intervened: Sequence[Sequence[str]] = ()
    """For each object, the names that it or its scene lists. Empty if none does."""


def parse_json(data: bytes) -> Any:
    """Python's own encoder writes NaN, and editors write byte-order marks. Only the slower parser takes those."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        pass
    try:
        return orjson.loads(orjson.dumps(json.loads(data, parse_constant=_number, parse_float=_number)))
    except (ValueError, TypeError, RecursionError) as error:
        raise Damage(f"bad JSON: {error}") from None


def decode_record(data: bytes, limits: Limits, known: Collection[str] = ()) -> Record:
    """What the table importer `set_aside` for each object is an attribute if its name is `known` to a model."""
    record = _record(content := parse_json(data), limits)
    if known and type(content.get("set_aside")) is list:
        for attributes, aside in zip(record.attributes, content["set_aside"], strict=False):
            attributes |= {name: cell for name, cell in flatten(aside, limits.max_attributes).items() if name in known}
    return record


def decode_truth(data: bytes, limits: Limits) -> dict[str, Any]:
    """The truth in the scene format, with labels as text and attributes flat."""
    content = parse_json(data)
    record = _record(content, limits)
    objects = [{"label": label, "attributes": row} for label, row in zip(record.labels, record.attributes, strict=True)]
    truth = {"objects": objects, "scene": record.scene}
    if (relations := content.get("relations")) is not None:
        if not isinstance(relations, list) or not all(_is_relation(item, len(objects)) for item in relations):
            raise Damage("each relation needs a subject and an object that are indexes into `objects`")
        truth["relations"] = [item | {"predicate": word(item.get("predicate")) or "related"} for item in relations]
    return truth


def flatten(values: Any, most: int) -> Values:
    """Numbers and words by name: `{"p": [1, 2], "on": true}` becomes `{"p_0": 1, "p_1": 2, "on": "true"}`."""
    if type(values) is not dict:
        if values is None or values == []:
            return {}
        raise Damage(f"attributes must map names to values, but here is {reprlib.repr(values)}")
    if len(values) <= most and _PLAIN.issuperset(map(type, values.values())):
        return values
    flat: Values = {}
    waiting = list(values.items())[::-1]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, list | dict):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [(f"{name}_{part}", inner) for part, inner in parts][::-1]
        elif name in flat:
            raise Damage(f"two attributes would both be named {name!r}")
        elif len(flat) == most:
            raise Damage(f"there are more attributes than the limit data.max_attributes = {most}")
        else:
            flat[name] = word(value) if isinstance(value, bool) else value
    return flat


def word(value: Any, what: str = "a label") -> str | None:
    """A label as text, so that 3, 3.0 and "3" are one label."""
    if value is None or type(value) is str:
        return value or None
    if isinstance(value, list | dict):
        raise Damage(f"{what} must be a word or a number, but here is {reprlib.repr(value)}")
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def _record(content: Any, limits: Limits) -> Record:
    if type(content) is not dict:
        raise Damage(f'the JSON must be like {{"objects": [...]}}, but is {reprlib.repr(content)}')
    objects, most = content.get("objects"), limits.max_attributes
    scene = content.get("scene")
    scene = {} if isinstance(scene, str | int) else flatten(scene, most)  # Other tools put the scene's name there.
    group, time = word(content.get("group"), "`group`"), _time(content.get("time"))
    regime, shared = word(content.get("regime"), "`regime`"), _intervened(content.get("intervened"))
    if objects is None:
        return Record(False, [], [], scene, group, time, (), regime)
    if type(objects) is not list or not {dict}.issuperset(map(type, objects)):
        raise Damage(f'`objects` must be a list of {{"label": ..., "attributes": ...}}, but is {reprlib.repr(objects)}')
    if len(objects) > limits.max_objects:
        raise Damage(f"{len(objects):,} objects are over the limit data.max_objects = {limits.max_objects}")
    labels = [word(item.get("label")) for item in objects]
    attributes = [flatten(item.get("attributes"), most) for item in objects]
    boxes, own = [item.get("box") or None for item in objects], [item.get("intervened") for item in objects]
    intervened = [shared + _intervened(each) for each in own] if shared or any(own) else []
    return Record(True, labels, attributes, scene, group, time, boxes, regime, intervened)


def _intervened(value: Any) -> list[str]:
    """A list of names, or one text with names joined by `;`."""
    if not value:
        return []
    names = [name.strip() for name in value.split(";")] if type(value) is str else value
    if type(names) is not list or not {str}.issuperset(map(type, names)):
        raise Damage(f"`intervened` must be a list of attributes' names, but is {reprlib.repr(value)}")
    return [name for name in names if name]


def _time(value: Any) -> float:
    """A number, also in quotes, or an ISO 8601 time as seconds since 1970."""
    if value is None or value == "":
        return math.nan
    with suppress(TypeError, ValueError):
        return _number(value)
    with suppress(TypeError, ValueError):
        moment = datetime.fromisoformat(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise Damage(f"`time` must be a number or an ISO 8601 time, but is {reprlib.repr(value)}")


def _is_relation(item: Any, count: int) -> bool:
    ends = (item.get("subject"), item.get("object")) if isinstance(item, dict) else (None,)
    return all(type(end) is int and 0 <= end < count for end in ends)


def _number(text: str) -> float:
    if math.isinf(value := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return value
