"""Decoded scenes from one stretch of one shard.

A chunk has its own names and words. It needs no `Schema`, so one pass both decodes the data and surveys it.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcm.data.splits import Places
from lcm.errors import InputError
from pipelines.shards.problems import Damage, Problem
from pipelines.shards.records import Values


class Column(NamedTuple):
    """NaN where a value is missing. With `words`, the values are indexes into them."""

    values: NDArray[np.float64]
    categories: tuple[str, ...] = ()


class Truth(NamedTuple):
    record: dict[str, Any] | None
    mask: NDArray[np.int32] | None


class Clash(Damage):
    """An attribute is a number in one row and a word in another."""

    def __init__(self, name: str, rows: Sequence[Any]) -> None:
        worded = [at for at, value in enumerate(rows) if isinstance(value, str) and value]
        self.row = next((at for at in worded if rows[at].strip("+-.0123456789")), worded[0])
        super().__init__(f"{name!r} is the word {rows[self.row]!r:.40} here, and a number elsewhere")


@dataclass
class Chunk:
    images: NDArray[np.uint8] | None  # [S, H, W, 3]
    shard: str
    span: range
    """Its place among the scenes of the shard, bad ones included."""
    keys: list[str]
    places: Places
    groups: list[str | None]
    count: NDArray[np.int64]  # [S], −1 where the objects are not listed
    labels: Column  # [N]
    attributes: dict[str, Column]  # [N]
    scene_attributes: dict[str, Column]  # [S]
    sizes: list[tuple[int, int] | None]
    """Of the stored images, where they were decoded."""
    pictured: int = 0
    """Scenes that have an image, decoded or not."""
    annotated: int = 0
    """Scenes in which some object has some attribute."""
    regional: int = 0
    """Scenes that have objects, and boxes or given masks for them."""
    regions: NDArray[np.float64] | None = None  # [N, FIELDS]
    instances: list[bytes] | None = None
    """PNG files of the regions as instance ids, at the stored images' sizes."""
    truth: list[Truth] | None = None
    problems: list[Problem] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)
    regimes: Column | None = None  # [S]
    intervened: dict[str, list[int]] = field(default_factory=dict)
    """By attribute, the objects among the N on which it was intervened."""
    checksum: int | None = None
    """Of the whole shard, if it is remote."""

    def __len__(self) -> int:
        return len(self.keys)

    def weight(self, image_size: tuple[int, int] | None) -> int:
        """Bytes, counting a second copy of the attributes: each worker lays them out under the schema."""
        columns = len(self.labels.values) * (1 + len(self.attributes)) + len(self) * (8 + len(self.scene_attributes))
        columns += 0 if self.regions is None else self.regions.size
        return 16 * columns + (3 * len(self) * image_size[0] * image_size[1] if image_size else 0)


def unknown_target(shard: str, name: str, known: Collection[str]) -> InputError:
    """The error for a name in `intervened` that is no attribute."""
    return InputError(f"{shard}: `intervened` names {name!r:.40}, which is not one of {', '.join(sorted(known)):.300}")


def to_column(name: str, rows: Sequence[Any]) -> Column:
    if str not in set(map(type, rows)):
        return Column(np.array(rows, dtype=np.float64))
    distinct = set(rows) - {None, ""}
    words = sorted(value for value in distinct if type(value) is str)
    if not words:
        return Column(np.array([None if value == "" else value for value in rows], dtype=np.float64))
    if len(words) < len(distinct):
        from pipelines.data.quoted import read_numbers  # Tasks that meet no such column do not pay for the import.

        try:
            cells = ["" if value is None else str(value) for value in rows]
            return Column(read_numbers(name, cells).values)
        except Damage:
            raise Clash(name, rows) from None
    return Column(np.array(list(map({word: at for at, word in enumerate(words)}.get, rows)), np.float64), tuple(words))


def to_columns(rows: Sequence[Values], most: int) -> dict[str, Column]:
    """Attributes that never have a value are left out."""
    names = sorted(set(chain.from_iterable(rows)))
    if len(names) > most:
        raise Damage(f"{len(names):,} attribute names are over the limit data.max_attributes = {most}")
    columns = {name: to_column(name, [row.get(name) for row in rows]) for name in names}
    return {name: column for name, column in columns.items() if not np.isnan(column.values).all()}
