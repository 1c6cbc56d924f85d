"""Mechanisms in which any number of causes interact: a spline plus a radial basis function network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lcm.devices import constant
from lcm.scm.basis import BasisExpansion
from lcm.scm.mechanism import Cause, Mechanism
from lcm.scm.spline import SplineMechanism, by_fold, pick
from lcm.scm.table import Table


def radial(points: Tensor, centres: Tensor) -> Tensor:
    """[M, N]: exp(−‖point − centre‖² / 2), from `points` [inputs, N] and `centres` [inputs, M]."""
    squares = centres.square().sum(0)[:, None] + points.square().sum(0)
    return torch.addmm(squares, centres.T, points, beta=-0.5).clamp(-30, 0).exp()  # Subnormal numbers are slow.


@dataclass(frozen=True, eq=False)
class Units:
    """A hidden layer of M radial units (Broomhead and Lowe, 1988), mixed so that they are Nyström features.

    A ridge on their weights is then the prior of a Gaussian process.
    """

    inputs: tuple[int, ...]  # features of the object's own variables
    relevance: Tensor  # [inputs]: the inverse of each one's length scale
    centres: Tensor  # [inputs, M], times the relevance
    mixing: Tensor  # [M, M]

    def causes(self, expansion: BasisExpansion) -> frozenset[Cause]:
        return frozenset(Cause(False, expansion.owners[each]) for each in self.inputs)

    def points(self, table: Table) -> Tensor:
        """[inputs, N]"""
        return table.features[constant(self.inputs, table.count)] * self.relevance[:, None]

    def __call__(self, table: Table, objects: Tensor | None = None) -> Tensor:
        """[M, N or objects]"""
        points = self.points(table)
        return self.mixing @ radial(points if objects is None else points[:, objects], self.centres)


@dataclass(frozen=True, eq=False)
class NetworkMechanism(Mechanism):
    """spline + Σ weight · unit. The units read the object's own variables only."""

    spline: SplineMechanism
    units: Units
    weights: Tensor  # [folds, M, 1]

    @property
    def outputs(self) -> int:
        return 1

    def causes(self, expansion: BasisExpansion) -> frozenset[Cause]:
        return self.spline.causes(expansion) | self.units.causes(expansion)

    def __call__(
        self, table: Table, subject: Tensor | None = None, parent: Tensor | None = None, parents: Table | None = None
    ) -> Tensor:
        hidden = radial(self.units.points(table), self.units.centres)
        value = by_fold(self.units.mixing.T @ self.weights, hidden, table.fold_sizes)
        return self.spline(table, subject, parent, parents) + (value if subject is None else pick(value, subject))

    def parameters(self) -> list[Tensor]:
        return [*self.spline.parameters(), self.weights]

    def averaged(self, expansion: BasisExpansion, by_class: bool) -> Self:
        return type(self)(self.spline.averaged(expansion, by_class), self.units, self.weights.mean(0, True))

    def renumbered(self, number: Callable[[int], int]) -> Self:
        units = replace(self.units, inputs=tuple(map(number, self.units.inputs)))
        return type(self)(self.spline.renumbered(number), units, self.weights)

    @classmethod
    def slopes(cls, mechanisms: Mapping[int, Self], table: Table, of_parent: bool) -> Tensor:
        slopes = SplineMechanism.slopes({target: each.spline for target, each in mechanisms.items()}, table, of_parent)
        rows = list(slopes)
        for target, each in {} if of_parent else mechanisms.items():
            units, points = each.units, each.units.points(table)
            weighted = radial(points, units.centres) * (units.mixing.T @ each.weights.mean(0))
            inner = table.slopes[constant(units.inputs, table.count)] * units.relevance[:, None]
            owners = constant([table.expansion.owners[feature] for feature in units.inputs], table.count)
            rows[target] = rows[target].index_add(
                0, owners, (units.centres @ weighted - points * weighted.sum(0)) * inner
            )
        return torch.stack(rows)
