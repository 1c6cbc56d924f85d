"""Values that are missing at random: because of other, observed values.

Leaving their rows out selects on those values, which joins whatever causes them. So the rows that remain are weighted
by the inverse of their chance to remain (Horvitz and Thompson, 1952), as in MVPC (Tu et al., 2019).
"""

from collections.abc import Collection

import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.distributed import Communicator
from lcm.scm.table import Table


class Missingness:
    """Logistic models of whether variables are observed. `threshold` is the gain that chance does not reach."""

    def __init__(self, table: Table, comm: Communicator, threshold: float) -> None:
        self.table, self.comm, self.threshold = table, comm, threshold
        counts = comm.sum(torch.stack([table.seen.sum(1), (~table.usable).sum(1)])).amin(0).tolist()
        found = {variable: self._select(variable) for variable, count in enumerate(counts) if count > threshold}
        self._features = {variable: features for variable, features in found.items() if features}
        self._weights: dict[frozenset[int], Tensor] = {}

    @property
    def causes(self) -> dict[int, list[int]]:
        """For each variable whose gaps are not pure chance, the variables that predict them."""
        owners = self.table.expansion.owners
        return {variable: sorted({owners[each] for each in its}) for variable, its in self._features.items()}

    def selective(self, variables: Collection[int]) -> frozenset[int]:
        """Those of `variables` whose gaps are not pure chance."""
        return frozenset(self._features.keys() & variables)

    def predictors(self, variables: frozenset[int]) -> list[int]:
        """The features that say whether the `selective` variables are observed."""
        return sorted({each for variable in variables for each in self._features[variable]})

    def weight(self, variables: frozenset[int]) -> Tensor:
        """[N]: 0 where one of the `selective` variables is missing. The weights sum to Kish's effective size."""
        if variables not in self._weights:
            seen = self.table.usable[sorted(variables)].all(0)
            chance = self._chance(seen, self.predictors(variables))
            weight = seen / chance.clamp_min(thresholds.LEAST_CHANCE * self._mean(seen.double()))
            weight = weight * self._mean(weight) / self._mean(weight.square()).clamp_min(1e-12)
            self._weights[variables] = weight.nan_to_num().to(self.table.coded.dtype)
        return self._weights[variables]

    def _select(self, variable: int) -> list[int]:
        """Forward selection among the other variables' features, by score tests that are clustered by scene."""
        table, seen, chosen = self.table, self.table.usable[variable], list[int]()
        owners = torch.tensor(table.expansion.owners, device=seen.device)
        while len(chosen) < thresholds.MOST_PREDICTORS:
            scores = table.per_scene((table.features * (seen.double() - self._chance(seen, chosen))).T)
            sums = self.comm.sum(torch.stack([scores.sum(0), scores.square().sum(0)]))
            known = torch.isin(owners, owners[chosen])
            net = sums[0] ** 2 / (2 * sums[1] + 1e-9) - torch.where(known, thresholds.COLUMN_PENALTY, self.threshold)
            net[(owners == variable) | (owners < 0)] = net[chosen] = 0
            if not (best := int(self.comm.broadcast(net.clamp_min(0).argmax()))):
                break
            chosen.append(best)
        return chosen

    def _chance(self, seen: Tensor, features: list[int]) -> Tensor:
        """[N] float64: of being `seen`, by logistic regression on the features."""
        design = self.table.features[[0, *features]].double().clamp(-thresholds.FAR_OUT, thresholds.FAR_OUT)
        weights, ridge = design.new_zeros(len(design)), thresholds.LOGIT_RIDGE * torch.eye(len(design)).to(design)
        for _ in range(thresholds.NEWTON_STEPS):
            chance = (weights @ design).sigmoid()
            parts = torch.cat([design * chance * (1 - chance), (seen.double() - chance)[None]])
            sums = self.comm.sum(parts @ design.T)
            step = torch.linalg.solve(sums[:-1] + ridge, sums[-1] - ridge @ weights)
            weights = weights + step / (step.abs().max() / thresholds.LARGEST_STEP).clamp_min(1)
        return (weights @ design).sigmoid()

    def _mean(self, values: Tensor) -> Tensor:
        sums = self.comm.sum(torch.stack([values.sum(), values.new_tensor(len(values))]))
        return sums[0] / sums[1].clamp_min(1)
