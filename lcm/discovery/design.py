"""A design matrix over rows, which is never written out: pairs far outnumber the objects that their columns read."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from lcm.discovery.score import Members, Rows
from lcm.scm.network import Units
from lcm.scm.spline import by_fold
from lcm.scm.table import Column


class Design:
    """The matrix X [columns, rows], kept as the columns of each subject and those of each parent."""

    def __init__(self, rows: Rows, columns: tuple[Column, ...], units: Units | None = None) -> None:
        """The `units` come before the columns."""
        split = sum(not column.of_parent for column in columns)
        self.subjects, self.own = rows.subjects, rows.table.design(columns[:split], rows.subjects.objects)
        if units is not None:
            self.own = torch.cat([units(rows.table, rows.subjects.objects), self.own])
        self.constant = len(self.own) - split  # the place of the first column
        self.sides = [(self.subjects, self.own)]
        if split < len(columns):
            self.sides.append((rows.parents, rows.table.design(columns[split:], rows.parents.objects)))

    def __len__(self) -> int:
        return sum(len(values) for _, values in self.sides)

    def grams(self, weight: Tensor) -> Tensor:
        """[folds, columns, columns]: X·diag(weight)·Xᵀ over each fold's rows."""
        own, *others = (_products(side, values * side.sum(weight), values) for side, values in self.sides)
        if not others:
            return own
        cross = _products(self.subjects, self.own, self._of_parents(weight))
        return torch.cat([torch.cat([own, cross], 2), torch.cat([cross.mT, others[0]], 2)], 1)

    def per_subject(self, weight: Tensor) -> Tensor:
        """[columns, subjects]: the weighted sum over each subject's rows."""
        own = self.own * self.subjects.sum(weight)
        return torch.cat([own, self._of_parents(weight)]) if self.sides[1:] else own

    def moments(self, values: Tensor) -> Tensor:
        """[folds, columns, outputs]: X·valuesᵀ over each fold's rows, from `values` [outputs, rows]."""
        return torch.cat([_products(side, its, torch.stack([*map(side.sum, values)])) for side, its in self.sides], 1)

    def times(self, weights: Tensor) -> Tensor:
        """[outputs, rows]: each fold's rows under that fold's `weights` [folds, columns, outputs]."""
        parts = zip(weights.split([len(values) for _, values in self.sides], 1), self.sides, strict=True)
        first, *rest = (side.spread(by_fold(part, values, side.fold_sizes)) for part, (side, values) in parts)
        return sum(rest, first)

    def _of_parents(self, weight: Tensor) -> Tensor:
        parents, values = self.sides[1]
        assert parents.of_row is not None
        starts = self.subjects.first_rows
        return embedding_bag(parents.of_row, values.T.contiguous(), starts, mode="sum", per_sample_weights=weight).T


def _products(side: Members, left: Tensor, right: Tensor) -> Tensor:
    parts = zip(left.split(side.fold_sizes, 1), right.split(side.fold_sizes, 1), strict=True)
    return torch.stack([one @ other.T for one, other in parts])
