"""Which fields of an annotation are an object's label and attributes, and which are the format's bookkeeping."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pipelines.importers.base import choose_field, make_object
from pipelines.shards.problems import Damage
from pipelines.shards.records import word

_BOOKKEEPING = frozenset(
    {"area", "difficult", "truncated", "occluded", "ignore", "keyframe", "num_keypoints", "bbox_mode", "isbbox"}
)
_COMPANIONS = {
    "difficult": ("pose",),  # Pascal VOC, and files converted from it.
    "truncated": ("pose",),
    "occluded": ("rotation", "outside"),  # CVAT.
    "isbbox": ("color", "metadata", "width", "height", "creator", "milliseconds"),  # COCO Annotator.
}
"""Names that could be the user's own, and are bookkeeping beside the field that gives the tool away."""


def number(text: str) -> float:
    """With a decimal point or comma."""
    with suppress(ValueError):
        if math.isfinite(value := float(text.replace(",", "."))):
            return value
    raise Damage(f"{text!r:.40} is not a number")


def typed(text: str) -> float | str | None:
    """A field that its format holds as text: a number if it is one, and None if it is empty."""
    with suppress(ValueError):
        if "_" not in text:
            return value if math.isfinite(value := float(text)) else None
    return text.strip() or None


class Fields:
    """Makes objects of annotations' fields, and counts the bookkeeping that it leaves out."""

    def __init__(self, label: str | None, bookkeeping: Iterable[str] = ()) -> None:
        self._label = label
        self._bookkeeping = _BOOKKEEPING.union(bookkeeping)
        self._dropped: Counter[str] = Counter()
        self._names: set[str] = set()

    def item(self, category: Any, fields: Mapping[str, Any], of_category: Mapping[str, Any] = {}) -> dict[str, Any]:
        """The label is the category, or else the field that `--label` names; `category` is then an attribute."""
        known = {"name": category, "category": category, **of_category, **fields}
        self._names.update(known)
        label = self._label and next((name for name in known if name.casefold() == self._label.casefold()), None)
        unwanted = self._bookkeeping.union(*(names for sign, names in _COMPANIONS.items() if sign in fields))
        self._dropped.update(name for name in fields if name in unwanted and name != label)
        kept = {name: fields[name] for name in fields if name not in unwanted and name not in (label, "track_id")}
        text = (word(known.get(label or "") if self._label else category) or "").strip()
        if self._label and category is not None and (label in fields or label not in ("name", "category")):
            kept.setdefault("category", category)
        item = ({"label": text} if text else {}) | make_object(kept, None)
        return item | ({"track": fields["track_id"]} if fields.get("track_id") is not None else {})

    def left_out(self, source: str) -> Counter[str]:
        """Also refuses a `--label` that no object had."""
        if self._label:
            choose_field(self._label, self._names, "--label", source)
        names = ", ".join(sorted(self._dropped))
        return Counter({f"values that are bookkeeping and no attributes ({names})": self._dropped.total()})
