"""The cross-validated score: the sample, its folds, and the penalty that a gain in held-out likelihood must exceed."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from lcm.data.cleaning.thresholds import MOST_BLOCKS
from lcm.discovery import thresholds
from lcm.discovery.constraints import Constraints
from lcm.discovery.contexts import Contexts
from lcm.discovery.missingness import Missingness
from lcm.distributed import Communicator
from lcm.scm.equation import observed
from lcm.scm.likelihood import cached_terms
from lcm.scm.mechanism import Cause
from lcm.scm.spline import pick
from lcm.scm.table import Table


@dataclass(frozen=True)
class Gain:
    """A difference in held-out log-likelihood between two models on the same rows, and its standard error."""

    nats: float
    error: float
    chance: float = 0.0  # the gain that chance may give, where scenes depend on each other

    def exceeds(self, penalty: float) -> bool:
        return self.nats > max(penalty, self.chance, thresholds.STANDARD_ERRORS * self.error)


class CrossValidatedScore:
    """Each worker holds its own scenes in `table`; every figure that decides anything is summed over all workers."""

    def __init__(
        self,
        table: Table,
        comm: Communicator,
        constraints: Constraints,
        min_gain: float,
        design_effects: Tensor | None = None,
    ) -> None:
        """`design_effects` [V, V] are the factors by which dependence between scenes raises an edge's chance gain."""
        self.table, self.comm, self.contexts, self.min_gain = table, comm, Contexts(table, comm), min_gain
        self.constraints = self.contexts.constrained(constraints)
        self.expansion, size = table.expansion, len(table.expansion.variables)
        effects = torch.ones(size, size) if design_effects is None else design_effects
        place = torch.arange(size).clamp_max(len(effects) - 1)  # Regimes and hidden causes take the label's.
        effects = effects[place][:, place]
        self.design_effect = float(effects.min())  # which all share, and `threshold` allows for
        self.further_effects = (effects / self.design_effect).tolist()
        self.objects, self.pairs = comm.sum(torch.tensor([len(table), len(table.pairs)])).tolist()
        intervened = table.natural[:, :0] if table.intervened is None else table.intervened
        self.intervened: list[int] = comm.sum(intervened.sum(1)).tolist()  # values, by attribute
        # A held-out likelihood ratio exceeds M/α with chance under α/M. M counts the features of every effect.
        self.threshold = self.design_effect * math.log(
            max(2 * len(self.expansion.owners) * len(self.expansion.effects), 1) / thresholds.FALSE_ALARM
        )
        self.shared: dict[object, Any] = {}  # results that its users keep for as long as it lives
        self.terms, self.missingness = cached_terms(table), Missingness(table, comm, self.threshold)
        own = [Cause(False, index) for index in range(len(self.expansion.variables))]
        inherited = [Cause(True, index) for index in range(self.expansion.attributes)]
        self.causes = {cause: place for place, cause in enumerate(own + inherited)}  # with their places in arrays

    def penalty(self, rows: float, design_effect: float = 1.0) -> float:
        """The nats that an edge must gain on so many rows: more than chance gives, and more than slight misfit does.

        The design effect (Kish, 1965) is the factor by which dependence between the rows raises chance gains.
        """
        return max(design_effect * self.threshold, self.min_gain * rows)

    def gain(self, difference: Tensor, scene: Tensor | None = None) -> Gain:
        """From the weighted difference of each row of the given `scene`, or of each scene. NaN rows are left out.

        Where scenes depend on each other, the error is that of the sums over blocks (the cluster-robust estimate), and
        chance gains grow by the same design effect as its square.
        """
        known = difference.nan_to_num().double()
        nats, squares, rows = self.comm.sum(torch.stack([known.sum(), known @ known, (known != 0).sum()])).tolist()
        variance = max(squares - nats**2 / max(rows, 1), 0)
        if (block := self.table.block) is None:
            return Gain(nats, math.sqrt(variance))
        parts = torch.stack([known - nats / max(rows, 1) * (known != 0), known != 0], dim=1)
        parts = known.new_zeros(MOST_BLOCKS, 2).index_add(0, block if scene is None else block[scene], parts)
        sums, sizes = self.comm.sum(parts).T
        freedom = 1 - float((sizes / max(rows, 1)).square().sum())
        clustered = max(float(sums @ sums) / max(freedom, 1e-6), variance)
        return Gain(nats, math.sqrt(clustered), self.threshold / self.design_effect * clustered / max(variance, 1e-12))

    def total(self, values: Tensor) -> float:
        return float(self.comm.sum(values.sum(dtype=torch.float64)))

    @cached_property
    def ordinary(self) -> Tensor:
        """[N]: near 1, and near 0 for objects with a value so far out that it would rule a least-squares fit."""
        numbers = [index for index, variable in enumerate(self.expansion.variables) if not variable.discrete]
        return 1 / (1 + (self.table.filled[numbers] / thresholds.FAR_OUT).square().square().sum(0))


class Members:
    """The distinct objects on one side of some pairs. With None for their `side`, the rows are all the objects."""

    def __init__(self, table: Table, side: Tensor | None) -> None:
        self.objects, self.of_row, self.fold_sizes = side, side, table.fold_sizes
        if side is not None:
            count = side.bincount(minlength=len(table))
            self.objects, self.of_row = count.nonzero()[:, 0], (count > 0).cumsum(0)[side] - 1
            self.first_rows = (count.cumsum(0) - count)[self.objects]  # if the rows are sorted by this side
            self.fold_sizes = table.fold[self.objects].bincount(minlength=table.folds).tolist()

    def sum(self, values: Tensor) -> Tensor:
        """[rows] -> [members]"""
        return (
            values if self.of_row is None else values.new_zeros(len(self.first_rows)).index_add(0, self.of_row, values)
        )

    def spread(self, values: Tensor) -> Tensor:
        """[outputs, members] -> [outputs, rows]"""
        return values if self.of_row is None else pick(values, self.of_row)


@dataclass(frozen=True, eq=False)
class Rows:
    """Weighted cases to fit an equation on: every object, or pairs of a subject and its parent, by subject."""

    table: Table
    weight: Tensor
    subject: Tensor | None = None
    parent: Tensor | None = None
    intervened: bool = False  # whether an equation is fitted to the intervened values, in place of the others

    @classmethod
    def related(cls, table: Table, posterior: Tensor) -> Self:
        """The pairs of a relation, from its posterior [P]."""
        chosen = table.pairs.by_subject[(posterior > thresholds.FAINT_PAIR)[table.pairs.by_subject]]
        return cls(table, posterior[chosen], table.pairs.subject[chosen], table.pairs.object[chosen])

    def pick(self, per_object: Tensor) -> Tensor:
        return per_object if self.subject is None else per_object.index_select(0, self.subject)

    def both(self, per_object: Tensor) -> Tensor:
        """[rows]: the subject's value, times the parent's if there is one."""
        return self.pick(per_object) if self.parent is None else self.pick(per_object) * per_object[self.parent]

    def per_object(self, values: Tensor) -> Tensor:
        """[N]: the sum of `values` over the rows of each subject."""
        return values if self.subject is None else values.new_zeros(len(self.table)).index_add(0, self.subject, values)

    def weighted(self, per_object: Tensor) -> Self:
        return replace(self, weight=self.weight * self.pick(per_object))

    def only(self, objects: Tensor) -> Self:
        """The rows whose subject is among the `objects` [N] bool."""
        rows = self.pick(objects).nonzero()[:, 0]
        subject, parent = (None if side is None else side[rows] for side in (self.subject, self.parent))
        return replace(self, weight=self.weight[rows], subject=rows if subject is None else subject, parent=parent)

    @cached_property
    def scene(self) -> Tensor:
        return self.pick(self.table.scene)

    @cached_property
    def fold(self) -> Tensor:
        return self.pick(self.table.fold)

    @cached_property
    def subjects(self) -> Members:
        return Members(self.table, self.subject)

    @cached_property
    def parents(self) -> Members:
        return Members(self.table, self.parent)

    def seen(self, target: int, causes: Collection[Cause]) -> Tensor:
        """[rows] bool: those that are evidence of the target's equation with these causes."""
        seen = observed(self.table, target, causes, self.subject, self.parent)
        return seen & (self.pick(self.table.natural[target]) != self.intervened)
