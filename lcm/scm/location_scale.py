"""Mechanisms with causes of spread: the location-scale noise model (Immer et al., 2023)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lcm.scm.basis import BasisExpansion
from lcm.scm.constants import LARGEST_LOG_SCALE
from lcm.scm.mechanism import Cause, Mechanism, slopes_of
from lcm.scm.network import NetworkMechanism
from lcm.scm.spline import SplineMechanism
from lcm.scm.table import Table


@dataclass(frozen=True, eq=False)
class LocationScaleMechanism(Mechanism):
    """Its value [2, rows] is the location, and the log of the noise's scale."""

    location: SplineMechanism | NetworkMechanism
    log_scale: SplineMechanism

    @property
    def outputs(self) -> int:
        return 1

    def causes(self, expansion: BasisExpansion) -> frozenset[Cause]:
        return self.location.causes(expansion) | self.log_scale.causes(expansion)

    def __call__(
        self, table: Table, subject: Tensor | None = None, parent: Tensor | None = None, parents: Table | None = None
    ) -> Tensor:
        log_scale = self.log_scale(table, subject, parent, parents).clamp(-LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)
        return torch.cat([self.location(table, subject, parent, parents), log_scale])

    def parameters(self) -> list[Tensor]:
        return [*self.location.parameters(), *self.log_scale.parameters()]

    def averaged(self, expansion: BasisExpansion, by_class: bool) -> Self:
        return type(self)(self.location.averaged(expansion, by_class), self.log_scale.averaged(expansion, False))

    def renumbered(self, number: Callable[[int], int]) -> Self:
        return type(self)(self.location.renumbered(number), self.log_scale.renumbered(number))

    @classmethod
    def slopes(cls, mechanisms: Mapping[int, Self], table: Table, of_parent: bool) -> Tensor:
        """Those of the location: g_z is a shift, and the scale is part of the noise."""
        return slopes_of({target: each.location for target, each in mechanisms.items()}, table, of_parent)
