"""How one attribute follows from its causes: a mechanism, and noise around it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lcm.scm import noise
from lcm.scm.basis import BasisExpansion
from lcm.scm.table import Column, Table

NARROWEST = 0.2
"""Where the scale of noise follows the mechanism's value, it stays above this share of its typical size."""


@dataclass(frozen=True, eq=False)
class Equation:
    """z = f(the object's variables) + h(its parent's attributes) + noise, with f and h weighted sums of columns.

    The noise has scale exp(log_scale) · (1 + tilt · (f + h − pivot)), which covers noise that multiplies. For a
    discrete attribute, f + h are the logits of its levels. Outside a search there is one fold.
    """

    target: int
    columns: tuple[Column, ...]
    weights: Tensor  # [folds, columns, outputs]: one output for a number, one per level otherwise
    spread: Tensor  # [3]: log_scale, tilt, pivot
    log_heights: Tensor  # [folds, BINS + 1]

    @property
    def discrete(self) -> bool:
        return self.weights.shape[2] > 1

    @property
    def tilted(self) -> bool:
        return bool(self.spread[1])

    @cached_property
    def own(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if not column.of_parent)

    @cached_property
    def heights(self) -> Tensor:
        return noise.normalised(self.log_heights.exp())

    def causes(self, expansion: BasisExpansion, of_parent: bool = False) -> list[int]:
        return causes_of(self.columns, expansion, of_parent)

    def mechanism(
        self, table: Table, subject: Tensor | None = None, parent: Tensor | None = None, parents: Table | None = None
    ) -> Tensor:
        """[outputs, rows]: f + h for every object, or for the given subjects with the given parents.

        The parents are read from `parents`, if that is given.
        """
        split = len(self.own)
        value = by_fold(self.weights[:, :split], table.design(self.own), table.fold_sizes)
        if subject is not None:
            value = pick(value, subject)
        if split == len(self.columns) or parent is None:
            return value
        design = (table if parents is None else parents).design(self.columns[split:])
        return value + pick(by_fold(self.weights[:, split:], design, table.fold_sizes), parent)

    def scale(self, mechanism: Tensor) -> Tensor:
        log_scale, tilt, pivot = self.spread
        return log_scale.exp() * (1 + tilt * (mechanism[0] - pivot)).clamp_min(NARROWEST)

    def log_prob(
        self, table: Table, subject: Tensor | None = None, parent: Tensor | None = None, parents: Table | None = None
    ) -> Tensor:
        """[rows]; NaN where the attribute or one of its causes is missing."""
        target, fold = table.targets[self.target], table.fold if table.folds > 1 else None
        if subject is not None:
            target, fold = target.index_select(0, subject), None if fold is None else fold.index_select(0, subject)
        log_prob = self.log_prob_given(self.mechanism(table, subject, parent, parents), target, fold)
        return torch.where(observed(table, self.target, self.columns, subject, parent), log_prob, torch.nan)

    def log_prob_given(self, mechanism: Tensor, target: Tensor, fold: Tensor | None) -> Tensor:
        if self.discrete:
            return mechanism.log_softmax(0).gather(0, target.long()[None])[0]
        scale = self.scale(mechanism)
        return noise.log_density((target - mechanism[0]) / scale, self.heights, fold) - scale.log()

    def quantile(self, mechanism: Tensor, target: Tensor) -> Tensor:
        """[rows]: where the noise lies in its distribution; for a level, the middle of its share."""
        if self.discrete:
            chance = mechanism.softmax(0)
            return (chance.cumsum(0) - chance / 2).gather(0, target.long()[None])[0]
        return noise.quantile((target - mechanism[0]) / self.scale(mechanism), self.heights[0])

    def value(self, mechanism: Tensor, quantile: Tensor) -> Tensor:
        """The inverse of `quantile`."""
        if self.discrete:
            return (mechanism.softmax(0).cumsum(0)[:-1] < quantile).sum(0).to(mechanism.dtype)
        return mechanism[0] + self.scale(mechanism) * noise.inverse_quantile(quantile, self.heights[0])


def causes_of(columns: tuple[Column, ...], expansion: BasisExpansion, of_parent: bool) -> list[int]:
    """The variables, of the object itself or of its parent, that the columns read."""
    features = {feature for column in columns if column.of_parent == of_parent for feature in column[1:]}
    return sorted({expansion.owners[feature] for feature in features if feature})


def observed(
    table: Table, target: int, columns: tuple[Column, ...], subject: Tensor | None, parent: Tensor | None
) -> Tensor:
    """[rows] bool: whether the target and all that the columns read are known."""
    seen = table.seen[[target, *causes_of(columns, table.expansion, False)]].amin(0)
    if subject is not None:
        seen = seen.index_select(0, subject)
    if parent is not None and (inherited := causes_of(columns, table.expansion, True)):
        seen = seen & table.seen[inherited].amin(0).index_select(0, parent)
    return seen


def by_fold(weights: Tensor, design: Tensor, sizes: list[int]) -> Tensor:
    """[outputs, rows]: each fold's rows of `design` [columns, rows] under that fold's weights."""
    return torch.cat([each.T @ part for each, part in zip(weights, design.split(sizes, dim=1), strict=True)], dim=1)


def pick(values: Tensor, rows: Tensor) -> Tensor:
    """`values[:, rows]`, which a CPU does several times faster one vector at a time."""
    return torch.stack([row.index_select(0, rows) for row in values])
