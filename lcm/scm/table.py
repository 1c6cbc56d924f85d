"""A batch of scenes as a table of objects, which is the form that equations read."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.devices import constant
from lcm.randomness import Purpose, keyed_uniform
from lcm.scm.basis import BasisExpansion
from lcm.scm.forest import Pairs

_PER_ROW = ("coded", "count", "fold", "dither", "block", "intervened")


class Column(NamedTuple):
    """The product of two features, both of the object itself or both of its parent. Feature 0 is the constant."""

    of_parent: bool
    first: int
    second: int = 0


@dataclass(frozen=True, eq=False)
class Table:
    """Objects scene by scene. For cross-fitting, scenes are sorted into folds, and each fold has its own weights."""

    expansion: BasisExpansion
    coded: Tensor  # [V, N], NaN where missing
    count: Tensor  # [S]
    fold: Tensor  # [N], ascending
    folds: int = 1
    dither: Tensor | None = None  # [D, N] in (0, 1): spreads each attribute over its resolution, where it is an effect
    block: Tensor | None = None  # [S]: scenes of one block depend on each other, and share a fold
    intervened: Tensor | None = None  # [D, N] bool: such a value is a cause, but no evidence of its own mechanism

    @classmethod
    def of(
        cls, expansion: BasisExpansion, scenes: Scenes, dtype: torch.dtype, *, dither: bool = False, folds: int = 1
    ) -> Self:
        """With `dither`, effects are spread over their resolution.

        With several folds, scenes change their order, and their groups, if they have any, number the blocks.
        """
        fold = (keyed_uniform(scenes.identity, Purpose.FOLDS, ()) * folds).long()
        fold = fold if scenes.group is None else scenes.group % folds
        if folds > 1:
            fold, order = fold.sort(stable=True)
            scenes = scenes[order]
        count, coded, noise = scenes.count.clamp_min(0), expansion.encode(scenes).to(dtype), None
        rows = scenes.rows
        if dither:
            # Keyed by rank within the scene, so that the order in which objects are listed does not matter.
            rank = scenes.values.nan_to_num(torch.inf).argsort(dim=1, stable=True).argsort(dim=1)
            noise = keyed_uniform(scenes.identity, Purpose.DITHER, rank.shape[1:]).gather(1, rank)[rows].T.to(dtype)
        block = scenes.group if folds > 1 else None
        intervened = None if scenes.intervened is None else scenes.intervened[rows].T[: expansion.attributes]
        return cls(expansion, coded, count, fold[rows[0]], folds, noise, block, intervened)

    def __len__(self) -> int:
        return self.coded.shape[1]

    @cached_property
    def filled(self) -> Tensor:
        return self.coded.nan_to_num(0, 0, 0)

    @cached_property
    def targets(self) -> Tensor:
        """[D, N]"""
        values = self.filled[: self.expansion.attributes]
        if self.dither is None:
            return values
        widths = constant([variable.resolution for variable in self.expansion.variables[: len(values)]], values)
        return values + (self.dither - 0.5) * widths[:, None]

    @cached_property
    def seen(self) -> Tensor:
        """[V, N] bool"""
        return self.coded.isfinite() & ~self.absent

    @cached_property
    def absent(self) -> Tensor:
        """[V, N] bool: the object's label has no such attribute. As a cause it then has no effect, and is no gap."""
        return self.expansion.absent(self.coded[-1])

    @cached_property
    def usable(self) -> Tensor:
        """[V, N] bool: seen or absent."""
        return self.seen | self.absent

    @cached_property
    def complete(self) -> bool:
        """Whether every equation has a term on every object."""
        return bool(self.seen.all()) and (self.intervened is None or not self.intervened.any())

    @cached_property
    def natural(self) -> Tensor:
        """[D, N] bool: seen, and left to its own mechanism."""
        seen = self.seen[: self.expansion.attributes]
        return seen if self.intervened is None else seen & ~self.intervened

    @cached_property
    def features(self) -> Tensor:
        """[features, N]; 0, their mean, where the variable is missing."""
        return self._expand(slopes=False)

    @cached_property
    def slopes(self) -> Tensor:
        """[features, N]: the derivative of each feature in its own variable."""
        return self._expand(slopes=True)

    @cached_property
    def scene(self) -> Tensor:
        """[N]: the scene of each object."""
        return torch.arange(len(self.count), device=self.count.device).repeat_interleave(self.count)

    @cached_property
    def slot(self) -> Tensor:
        """[N]: the place of each object in its scene."""
        return torch.arange(len(self), device=self.count.device) - (self.count.cumsum(0) - self.count)[self.scene]

    @cached_property
    def largest(self) -> int:
        """The most rows of any scene."""
        return int(self.count.max()) if len(self.count) else 0

    @cached_property
    def present(self) -> Tensor | None:
        """[N] bool: the rows that hold an object, unless all do."""
        return None

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.count)

    @cached_property
    def fold_sizes(self) -> list[int]:
        return [len(self)] if self.folds == 1 else self.fold.bincount(minlength=self.folds).tolist()

    def design(self, columns: tuple[Column, ...], objects: Tensor | None = None) -> Tensor:
        """[columns, N or objects]. Plain features must come before products."""
        first = [column.first for column in columns]
        second = [column.second for column in columns if column.second]
        factors = self.features.index_select(0, constant(first + second, self.count))
        if objects is not None:
            factors = factors.index_select(1, objects)
        if not second:
            return factors
        plain, left, right = factors.split([len(first) - len(second), len(second), len(second)])
        return torch.cat([plain, left * right])

    def with_variable(self, index: int, values: Tensor) -> Self:
        """The same objects with other coded `values` [N] of one variable, without expanding the rest again."""
        table = replace(self, coded=torch.cat([self.coded[:index], values[None], self.coded[index + 1 :]]))
        fresh = self.expansion.variables[index].features(values.nan_to_num()) * ~self.absent[index]
        vars(table).update(features=self.with_features(index, fresh).features)
        return table

    def with_features(self, index: int, features: Tensor) -> Self:
        """The same, but that mechanisms read these `features` [its features, N] of one variable."""
        table, span = replace(self), self.expansion.span(index)
        vars(table).update(features=torch.cat([self.features[: span.start], features, self.features[span.stop :]]))
        return table

    def tiled(self, copies: int) -> Self:
        """So many copies of its scenes in a row, without expanding them again. It must have one fold."""
        along = {name: each for name, each in vars(self).items() if name in _PER_ROW and each is not None}
        table = replace(self, **{name: each.tile(copies) for name, each in along.items()})
        vars(table).update(features=self.features.tile(copies))
        return table

    def relabelled(self, labels: Tensor) -> Self:
        """The same objects under other coded labels [N]. Nothing is differentiated in a label, so slopes carry over."""
        table = self.with_variable(self.expansion.label, labels.to(self.coded.dtype))
        vars(table).update(slopes=self.slopes)
        return table

    def per_scene(self, values: Tensor) -> Tensor:
        """[S, ...] float64: the sum of `values` [N, ...] over each scene."""
        total = values.new_zeros(len(self.count), *values.shape[1:], dtype=torch.float64)
        return total.index_add(0, self.scene, values.double())

    def _expand(self, slopes: bool) -> Tensor:
        parts = [
            variable.features(values, slopes) * seen
            for variable, values, seen in zip(self.expansion.variables, self.filled, self.seen, strict=True)
        ]
        return torch.cat([self.coded.new_full((1, len(self)), float(not slopes)), *parts])


def arranged(columns: Iterable[Column]) -> tuple[Column, ...]:
    """Columns in the order that equations keep them: the object's own first, and plain features before products."""
    return tuple(sorted(columns, key=lambda column: (column.of_parent, column.second > 0, column)))
