"""How well found attributes follow the true ones, on a sample of bounded size."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.stats import contingency, rankdata

from lcm.data.schema import Attribute

SAMPLE_SIZE = 20_000
"""Rows kept for rank correlations, whose standard error is then under 0.01."""


@dataclass(frozen=True)
class Column:
    values: NDArray[np.float64]
    """NaN where missing."""
    categories: bool = False
    """Whether the values are codes, whose order means nothing."""


@dataclass(frozen=True)
class Sample:
    """Found and true attributes of the same rows.

    The rows of lowest priority are kept, so the sample does not depend on how the data was split or ordered.
    """

    priority: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    found: dict[str, Column] = field(default_factory=dict)
    true: dict[str, Column] = field(default_factory=dict)

    @classmethod
    def of(cls, priority: NDArray, values: NDArray, axes: Sequence[Attribute], true: Sequence[Mapping]) -> Self:
        """From found `values` [rows, axes], and each row's true attributes by name."""
        found = {axis.name: Column(values[:, index], bool(axis.categories)) for index, axis in enumerate(axes)}
        names = dict.fromkeys(name for row in true for name in row)
        return cls(priority, found, {name: _column([row.get(name) for row in true]) for name in names})

    def __add__(self, other: Self) -> Self:
        blanks = Column(np.full(len(self.priority), np.nan)), Column(np.full(len(other.priority), np.nan))

        def joined(first: dict[str, Column], second: dict[str, Column]) -> dict[str, Column]:
            halves = {name: (first.get(name, blanks[0]), second.get(name, blanks[1])) for name in first | second}
            return {
                name: Column(np.concatenate([top.values, bottom.values]), top.categories or bottom.categories)
                for name, (top, bottom) in halves.items()
            }

        priority = np.concatenate([self.priority, other.priority])
        whole = type(self)(priority, joined(self.found, other.found), joined(self.true, other.true))
        return whole.thinned(SAMPLE_SIZE)

    def thinned(self, rows: int) -> Self:
        """About that many rows at most: rows of equal priority stay together."""
        if len(self.priority) <= rows:
            return self
        kept = self.priority <= np.partition(self.priority, rows)[rows]
        found, true = (
            {name: Column(column.values[kept], column.categories) for name, column in side.items()}
            for side in (self.found, self.true)
        )
        return type(self)(self.priority[kept], found, true)


@dataclass(frozen=True)
class Matching:
    names: dict[str, str]
    """Found attribute → true attribute, one to one."""
    correlations: dict[str, float]
    """For each true attribute that varies, its association with its match; 0 if it has none."""


def match_attributes(sample: Sample) -> Matching:
    """Match equal names, then the remaining attributes so that their summed association is largest."""
    varying = [name for name, column in sample.true.items() if _varies(column.values[np.isfinite(column.values)])]
    names = {name: name for name in sample.found if name in sample.true}
    latents, wanted = [name for name in sample.found if name not in names], [n for n in varying if n not in names]
    table = [association(sample.found[latent], sample.true[name]) for latent in latents for name in wanted]
    rows, columns = linear_sum_assignment(np.reshape(table, (len(latents), len(wanted))), maximize=True)
    names |= {latents[row]: wanted[column] for row, column in zip(rows, columns, strict=True)}
    matched = {true: association(sample.found[found], sample.true[true]) for found, true in names.items()}
    return Matching(names, {name: matched.get(name, 0.0) for name in varying})


def association(one: Column, other: Column) -> float:
    """In [0, 1], over the rows where both are known, and 0 if either is constant there.

    Between numbers it is the absolute Spearman correlation, between categories Cramér's V, and between one and a
    number the correlation ratio of the number's ranks.
    """
    if other.categories:
        one, other = other, one
    known = np.isfinite(one.values) & np.isfinite(other.values)
    first, second = one.values[known], other.values[known]
    if not (_varies(first) and _varies(second)):
        return 0.0
    if other.categories:
        return float(contingency.association(contingency.crosstab(first, second).count))
    ranks = rankdata(second)
    if one.categories:
        groups = np.unique(first, return_inverse=True)[1]
        group_means = np.bincount(groups, ranks) / np.bincount(groups)
        return float(group_means[groups].std() / ranks.std())
    return float(abs(np.corrcoef(rankdata(first), ranks)[0, 1]))


def _varies(values: NDArray) -> bool:
    return bool((values != values[:1]).any())


def _column(values: list[Any]) -> Column:
    codes = [zlib.crc32(ascii(value).encode()) if isinstance(value, str) else value for value in values]
    numbers = [code if isinstance(code, int | float | np.number) else np.nan for code in codes]
    return Column(np.array(numbers, np.float64), any(isinstance(value, str) for value in values))
