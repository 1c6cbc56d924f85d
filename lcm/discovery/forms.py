"""The form of a mechanism: all that fitting takes as given."""

from collections.abc import Collection, Iterable
from itertools import combinations, product
from typing import NamedTuple, Self

from lcm.scm.basis import BasisExpansion
from lcm.scm.equation import Equation
from lcm.scm.location_scale import LocationScaleMechanism
from lcm.scm.mechanism import Cause
from lcm.scm.network import NetworkMechanism, Units
from lcm.scm.spline import causes_of
from lcm.scm.table import Column
from lcm.scm.warp import Warp


class Form(NamedTuple):
    """The `columns` and `units` of its location, the columns of its log scale but their constant, and its warp."""

    columns: tuple[Column, ...]
    units: Units | None = None
    scale: tuple[Column, ...] = ()
    warp: Warp | None = None

    @classmethod
    def of(cls, equation: Equation) -> Self:
        location, scale = equation.mechanism, tuple[Column, ...]()
        if isinstance(location, LocationScaleMechanism):
            scale, location = location.log_scale.columns[1:], location.location
        if isinstance(location, NetworkMechanism):
            return cls(location.spline.columns, location.units, scale, equation.warp)
        return cls(location.columns, None, scale, equation.warp)

    def causes(self, expansion: BasisExpansion) -> frozenset[Cause]:
        inputs = self.units.causes(expansion) if self.units else frozenset()
        return causes_of((*self.columns, *self.scale), expansion) | inputs


def columns_of(
    causes: Collection[Cause], expansion: BasisExpansion, smoothest: int | None, levels: int | None = None
) -> list[Column]:
    """The `smoothest` features of each number among the causes, and the first `levels` contrasts of each category."""
    return [
        Column(each.of_parent, feature)
        for each in sorted(causes)
        for feature in expansion.span(each.variable)[
            : levels if expansion.variables[each.variable].discrete else smoothest
        ]
    ]


def products_of(factors: Iterable[list[Column]]) -> list[Column]:
    """From some columns of each cause: their products for two causes, both the object's own or both its parent's."""
    return [
        Column(left.of_parent, left.first, right.first)
        for one, other in combinations(factors, 2)
        for left, right in product(one, other)
        if left.of_parent == right.of_parent
    ]
