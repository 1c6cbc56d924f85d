"""Mechanisms that are linear in their weights: an additive spline model with pairwise interactions (GA²M)."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lcm.devices import constant, upload
from lcm.scm.basis import BasisExpansion
from lcm.scm.mechanism import Cause, Mechanism
from lcm.scm.table import Column, Table, arranged

Indexes = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class SplineMechanism(Mechanism):
    """Σ weight · column, where a column is a feature of one cause or the product of two."""

    columns: tuple[Column, ...]
    weights: Tensor  # [folds, columns, outputs]

    @property
    def outputs(self) -> int:
        return self.weights.shape[2]

    @cached_property
    def _own(self) -> int:
        return sum(not column.of_parent for column in self.columns)

    def causes(self, expansion: BasisExpansion) -> frozenset[Cause]:
        return causes_of(self.columns, expansion)

    def __call__(
        self, table: Table, subject: Tensor | None = None, parent: Tensor | None = None, parents: Table | None = None
    ) -> Tensor:
        value = by_fold(self.weights[:, : self._own], table.design(self.columns[: self._own]), table.fold_sizes)
        if subject is not None:
            value = pick(value, subject)
        if self._own == len(self.columns) or parent is None:
            return value
        design = (table if parents is None else parents).design(self.columns[self._own :])
        return value + pick(by_fold(self.weights[:, self._own :], design, table.fold_sizes), parent)

    def parameters(self) -> list[Tensor]:
        return [self.weights]

    def averaged(self, expansion: BasisExpansion, by_class: bool) -> Self:
        linear = [expansion.span(each.variable)[0] for each in self.causes(expansion) if by_class]
        labels = expansion.span(expansion.label)
        slopes = (Column(False, first, label) for first in linear if first not in labels for label in labels)
        columns = arranged({*self.columns, *slopes})
        weights = self.weights.new_zeros(1, len(columns), self.outputs)
        weights[0, [columns.index(column) for column in self.columns]] = self.weights.mean(0)
        return type(self)(columns, weights)

    def renumbered(self, number: Callable[[int], int]) -> Self:
        return type(self)(
            tuple(Column(up, number(one), number(other)) for up, one, other in self.columns), self.weights
        )

    @classmethod
    def slopes(cls, mechanisms: Mapping[int, Self], table: Table, of_parent: bool) -> Tensor:
        size, variables = table.expansion.attributes, len(table.coded)
        shapes = tuple((target, each.columns, each.outputs) for target, each in mechanisms.items())
        rows, *indexes = _product_rule(shapes, table.expansion.owners, size, variables, of_parent)
        source, place, moved, held = (upload(torch.from_numpy(each), table.count.device) for each in indexes)
        weights = torch.cat([each.weights.mean(0).flatten() for each in mechanisms.values()])
        weights = weights.new_zeros(rows * len(moved)).index_add(0, place, weights.index_select(0, source))
        factors = table.slopes.index_select(0, moved) * table.features.index_select(0, held)
        found = (weights.view(variables, rows, -1) @ factors.unflatten(0, (variables, -1))).transpose(0, 1)
        if not (levels := {target: each.outputs for target, each in mechanisms.items() if each.outputs > 1}):
            return found
        numbers, *logits = found.split([size, *levels.values()])
        lengths = [torch.linalg.vector_norm(each, dim=0) / len(each) ** 0.5 for each in logits]
        return numbers.index_copy(0, constant(list(levels), source), torch.stack(lengths))


def causes_of(columns: Iterable[Column], expansion: BasisExpansion) -> frozenset[Cause]:
    """The causes whose features the columns hold."""
    read = {(column.of_parent, expansion.owners[each]) for column in columns for each in column[1:] if each}
    return frozenset(map(Cause._make, read))


def by_fold(weights: Tensor, design: Tensor, sizes: list[int]) -> Tensor:
    """[outputs, rows]: each fold's rows of `design` [columns, rows] under that fold's weights."""
    return torch.cat([each.T @ part for each, part in zip(weights, design.split(sizes, dim=1), strict=True)], dim=1)


def pick(values: Tensor, rows: Tensor) -> Tensor:
    """`values[:, rows]`, which a CPU does several times faster one vector at a time."""
    return torch.stack([row.index_select(0, rows) for row in values])


@lru_cache(32)
def _product_rule(
    shapes: tuple[tuple[int, tuple[Column, ...], int], ...],
    owners: tuple[int, ...],
    size: int,
    variables: int,
    of_parent: bool,
) -> tuple[int, Indexes, Indexes, Indexes, Indexes]:
    """All slopes in one variable are one product of matrices: [rows, terms] of weights, by [terms, N].

    A term is the derivative of a `moved` feature times a `held` one. There is a row for each attribute, and then one
    for each level of a categorical one. Gives the number of rows, where each weight is and where it goes, and each
    variable's terms.
    """
    terms: list[dict[tuple[int, int], int]] = [{(0, 0): 0} for _ in range(variables)]
    entries, rows, start = [], size, 0
    for target, columns, outputs in shapes:
        its_rows = range(rows, rows := rows + outputs) if outputs > 1 else [target]
        for index, (column, row) in enumerate(product(columns, its_rows), start):
            for term in ((column.first, column.second), (column.second, column.first)):
                if term[0] and column.of_parent == of_parent:
                    known = terms[owners[term[0]]]
                    entries.append((index, owners[term[0]], row, known.setdefault(term, len(known))))
        start += len(columns) * outputs
    width = max(map(len, terms))
    source, variable, row_of, term_of = np.array(entries, np.int64).reshape(-1, 4).T
    moved, held = np.array([[*known, *[(0, 0)] * (width - len(known))] for known in terms]).reshape(-1, 2).T
    return rows, source, (variable * rows + row_of) * width + term_of, moved, held
