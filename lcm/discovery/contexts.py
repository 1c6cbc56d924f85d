"""The regime as a cause, in Joint Causal Inference (Mooij, Magliacane and Claassen, 2020).

Each regime's indicator is a context variable: it has no causes, and acts on the attributes whose mechanisms differ
there. An attribute that is a function of the regime, such as a setting of the apparatus, is a context variable too.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.constraints import Constraints
from lcm.discovery.instruments import refuted_edges
from lcm.distributed import Communicator
from lcm.scm.mechanism import Cause
from lcm.scm.table import Table


class Contexts:
    """What the sample says of its I indicators. Without regimes there are none, and nothing is constrained."""

    def __init__(self, table: Table, comm: Communicator) -> None:
        expansion, regime = table.expansion, table.expansion.regime
        self.features = range(0) if regime is None else expansion.span(regime)
        self.cause = Cause(False, regime) if regime is not None and self.features else None
        self.settings: frozenset[int] = frozenset()  # the variables that are functions of the regime
        self._cells = np.zeros((0, len(self.features)), np.bool_)  # for each value of a setting, its regimes
        self._departures = np.zeros((expansion.attributes, len(self.features)))
        self._refuted: list[tuple[int, int]] = []
        if self.cause is None:
            return
        member = table.features[self.features.start : self.features.stop] > 0  # [I, N]
        values = _constant_values(table, member, comm)
        cells = {index: row == row[row.isfinite()].unique()[:, None] for index, row in values.items()}
        self.settings = frozenset(index for index, each in cells.items() if len(each) > 1)
        self._cells = np.concatenate([self._cells, *(cells[index].cpu().numpy() for index in self.settings)])
        if varied := [each for each in range(expansion.named) if each not in values]:
            self._refuted = refuted_edges(table, member, varied, comm)
        for target in expansion.effects:
            moments = table.features[[0, *expansion.span(target)[:2]]] * table.natural[target]
            sums = comm.sum(moments.double() @ member.T.double())
            means = sums[1:] / sums[0].clamp_min(1) - sums[1:].sum(1, keepdim=True) / sums[0].sum().clamp_min(1)
            self._departures[target] = comm.broadcast(sums[0] * means.square().sum(0)).cpu().numpy()

    def constrained(self, constraints: Constraints) -> Constraints:
        """A setting has no cause but the regime, and refuted edges are forbidden. What the user requires stays."""
        allowed = []
        for target, causes in enumerate(constraints.allowed):
            causes -= {Cause(False, cause) for cause, effect in self._refuted if effect == target}
            causes = causes.intersection([self.cause]) if target in self.settings else causes
            allowed.append(causes | constraints.required[target])
        return replace(constraints, allowed=tuple(allowed))

    def barred(self, target: int, used: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """[I]: the indicators that would, with those `used` in an equation, add up to a value of some setting.

        The data cannot tell such a sum from the setting, and the setting is the better explanation.
        """
        rest = self._cells & ~used
        return rest[rest.sum(1) == 1].any(0) & (target not in self.settings)

    def drift(self, gains: NDArray[np.float64]) -> float:
        """The design effect of a setting, from what each indicator `gains` [I] in an equation.

        A setting is varied by the regime, not by the scene. Where regimes that no setting singles out differ anyway,
        its effect must stand out against their mean square: the whole-plot error of a split-plot design.
        """
        replicates = np.sort(gains[~self.barred(-1, np.zeros(len(gains), np.bool_))])
        trimmed = len(replicates) // thresholds.REPLICATES
        return 2 * float(replicates[:-trimmed].mean()) if trimmed else 0.0

    def interacting(self, target: int) -> list[int]:
        """The features of the regimes in which the target's mean or spread departs most: its slopes may differ too."""
        barred = self.barred(target, np.zeros(len(self.features), np.bool_))
        ranked = [self.features[each] for each in np.argsort(-self._departures[target]) if not barred[each]]
        return sorted(ranked[: thresholds.PRODUCT_LEVELS])


def _constant_values(table: Table, member: Tensor, comm: Communicator) -> dict[int, Tensor]:
    """For each variable that varies within no regime, its value [I] in each; not finite where it is never seen."""
    coded, seen = table.coded[: table.expansion.named], table.seen[: table.expansion.named]
    signed = torch.stack([coded, -coded]).masked_fill(~seen, -torch.inf)
    padded = (torch.nn.functional.pad(signed[..., rows], (0, 1), value=-torch.inf) for rows in member)
    highest, negated = comm.gather(torch.stack([each.amax(2) for each in padded], dim=2)[None]).amax(0)
    constant = (highest <= -negated).all(1).tolist()
    return {index: row for index, row in enumerate(highest) if constant[index]}
