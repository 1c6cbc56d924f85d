"""What each name among a data set's attributes holds: numbers, categories, or ids and remarks, which are left out.

The rules are those of tables. They are applied to each name's first cells in stored order, so the order in which
chunks arrive does not matter.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lcm.data.frames import identifiers
from lcm.data.frames.codes import codes_of
from lcm.data.schema import Attribute
from lcm.data.splits import Places
from lcm.errors import InputError
from pipelines.data.chunk import Column
from pipelines.data.quoted import maybe_numbers, read_numbers
from pipelines.data.settings import DataSettings
from pipelines.shards.problems import Damage

_SAMPLED_CELLS = 5000
_FEW_CODES = 10
"""Up to this many different whole numbers in quotes are taken as the codes of categories, which loses little."""


@dataclass
class _Seen:
    """One name so far. `numbers` and `text` are a shard in which it holds each."""

    sample: pa.Table | None = None
    categories: set[str] = field(default_factory=set)
    numbers: str | None = None
    text: str | None = None
    units: dict[str, str] = field(default_factory=dict)  # A shard with each.
    unreadable: str | None = None  # Why its text cannot all be numbers.
    verbatim: bool = False


class Names:
    """The attributes of objects, or of scenes."""

    def __init__(self, settings: DataSettings) -> None:
        self._settings = settings
        self._seen: dict[str, _Seen] = {}
        self.values: Counter[str] = Counter()

    def add(self, columns: dict[str, Column], rows: Places, shard: str, verbatim: bool) -> None:
        """`rows` are the places of each cell's scene. In a `verbatim` shard, an importer has applied the rules."""
        for name, column in columns.items():
            seen, given = self._seen.setdefault(name, _Seen()), np.flatnonzero(~np.isnan(column.values))
            self.values[name] += len(given)
            seen.verbatim |= verbatim
            if column.categories:
                self._add_text(name, seen, column.categories, shard)
            else:
                seen.numbers = seen.units[""] = seen.numbers or shard
            if not seen.verbatim:
                seen.sample = _first_cells(seen.sample, column, rows, given[:_SAMPLED_CELLS])
        if len(self._seen) > self._settings.max_attributes:
            raise InputError(
                f"{shard}: more attribute names than data.max_attributes = {self._settings.max_attributes}"
            )

    @cached_property
    def left_out(self) -> dict[str, str]:
        """Once every chunk is added: the names that are no attributes, and why."""
        reasons = {name: self._reason(name) for name in sorted(self._samples.keys() - self._settings.keep)}
        return {name: why for name, why in reasons.items() if why}

    @cached_property
    def attributes(self) -> tuple[Attribute, ...]:
        return tuple(self._attribute(name, self._seen[name]) for name in sorted(self._seen.keys() - self.left_out))

    def _add_text(self, name: str, seen: _Seen, categories: tuple[str, ...], shard: str) -> None:
        seen.text = seen.text or shard
        if len(seen.categories) <= self._settings.max_words:
            seen.categories.update(categories)
        if not seen.unreadable:
            try:
                if not np.isnan((numbers := read_numbers(name, categories)).values).all():
                    seen.units.setdefault(numbers.unit, shard)
            except Damage as damage:
                seen.unreadable = f"{shard}: {damage}"

    def _attribute(self, name: str, seen: _Seen) -> Attribute:
        if seen.numbers and seen.text and seen.unreadable:
            raise InputError(f"{seen.text}: {name!r} holds words here, but numbers in {seen.numbers}")
        if seen.numbers or self._is_quoted(name, seen):
            if seen.unreadable:
                raise InputError(seen.unreadable)
            if len(seen.units) > 1:
                (unit, shard), (other, elsewhere) = sorted(seen.units.items())[:2]
                raise InputError(f"{shard}: {name!r} is in {unit or 'no unit'!r}, but in {other!r} in {elsewhere}")
            return Attribute(name=name)
        if len(seen.categories) > self._settings.max_words:
            raise InputError(
                f"{seen.text}: {name!r} has more different words than data.max_words = {self._settings.max_words}, "
                f"such as {min(seen.categories)!r:.40}"
            )
        return Attribute(name=name, categories=tuple(sorted(seen.categories)))

    def _is_quoted(self, name: str, seen: _Seen) -> bool:
        """Whether text stands for numbers, even if some of it cannot be read as such."""
        if seen.verbatim or seen.sample is None:
            return False
        cells = seen.sample["text"].combine_chunks().drop_null()
        if identifiers.is_code(name, cells):
            return False
        try:
            numbers = maybe_numbers(name, cells.to_pylist())
        except Damage:
            return len(seen.categories) > _FEW_CODES
        if numbers is None:
            return False
        return bool(numbers.unit or len(seen.categories) > _FEW_CODES or np.nan_to_num(numbers.values % 1).any())

    @cached_property
    def _samples(self) -> dict[str, pa.Table]:
        """The sample of each name that might be an id, with its cells parsed in the column `cell`."""
        samples = {}
        for name, seen in self._seen.items():
            if seen.sample is not None and not seen.verbatim:
                cells, text = (seen.sample[kind].combine_chunks() for kind in ("number", "text"))
                if seen.text and (seen.numbers or self._is_quoted(name, seen)):
                    if seen.unreadable or seen.units.keys() - {""}:
                        continue  # Refused, or a measurement.
                    parsed = read_numbers(name, text.fill_null("").to_pylist()).values
                    cells = pc.coalesce(cells, pa.array(parsed, from_pandas=True))
                elif seen.text:
                    cells = pc.coalesce(text, cells.cast(pa.string()))
                samples[name] = seen.sample.append_column("cell", cells).filter(cells.is_valid()).combine_chunks()
        return samples

    def _reason(self, name: str) -> str | None:
        sample = self._samples[name]
        if not len(sample):
            return None
        cells, scenes, groups = (sample[column].chunk(0) for column in ("cell", "scene", "group"))
        others = (
            other["cell"].take(pc.index_in(sample["row"], other["row"])).combine_chunks()
            for each, other in self._samples.items()
            if each != name and pa.types.is_floating(other["cell"].type)
        )
        grouped = codes_of(groups) if pc.min(groups).as_py() >= 0 else None
        return identifiers.named_reason(name, cells) or identifiers.patterned_reason(
            name, cells, codes_of(scenes), grouped, others
        )


def _first_cells(held: pa.Table | None, column: Column, rows: Places, given: NDArray[np.int64]) -> pa.Table | None:
    """The first of the cells `held` and of those `given` of a column. `row` tells the objects of a data set apart."""
    scenes, values = rows.position[given], column.values[given]
    if held is not None and len(held) == _SAMPLED_CELLS and scenes[0] > held["scene"][-1].as_py():
        return held
    slots, words = given - np.searchsorted(rows.position, scenes), pa.array(column.categories, pa.string())
    cells = {
        "scene": scenes,
        "row": scenes * 2**12 + slots,
        "group": rows.group[given],
        "number": pa.nulls(len(given), pa.float64()) if column.categories else values,
        "text": words.take(values.astype(np.int64)) if column.categories else pa.nulls(len(given), pa.string()),
    }
    joined = pa.concat_tables([pa.table(cells)] + ([] if held is None else [held]))
    return joined.sort_by("scene")[:_SAMPLED_CELLS]
