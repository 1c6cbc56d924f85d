"""Typicality: the share of held-out scenes that the model fits worse than a given one. It is a conformal p-value.

A scene's likelihood depends mostly on how many values it has, so it is not compared directly. Each value's
log-density is ranked among the held-out values of the same equation, which gives it a p-value. Fisher's statistic
Σ −log p is referred to the gamma distribution with its mean and variance (Brown's method), which allows for the number
of values and for ties. A picture adds the p-value of its reconstruction error, given its number of objects.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.inference import Triples
from lcm.scm.model import StructuralModel, links_of

FARTHEST = 20.0
"""Nats by which a value can count as worse than the worst held-out one. That alone puts any scene last."""
QUANTILES = 1024
"""Log-densities that are stored for each equation."""
SCENES_PER_COUNT = 20
"""Pictures with one number of objects that give their median error well. Rarer numbers are interpolated."""
SMALLEST_ERROR = 1e-6
"""The squared error of rounding colours to bytes, below which a reconstruction cannot be told from the picture."""


@dataclass(frozen=True, eq=False)
class Reference:
    """How a model fits n held-out scenes. Its tensors are float64, on the CPU."""

    densities: tuple[Tensor, ...]  # the sorted log-densities of each equation's values, then of each scene attribute's
    usual_errors: Tensor  # [K + 1]: the median log squared error of a picture, by its number of objects
    picture_fits: Tensor  # [n or 0], sorted: that median minus a picture's own
    surprisals: Tensor  # [n, 2]: −log p of each scene's values, and of its picture
    given: Tensor  # [labels + 1, V]: the share of objects that have each variable, by label; unlabelled ones last
    unexplained: float  # the share of a picture's variance that the reconstruction misses, in all but the worst 1%

    @classmethod
    def of(
        cls, g_z: StructuralModel, objects: Scenes, observed: Scenes, errors: Tensor | None, variances: Tensor | None
    ) -> Self:
        """From an `Encoding` of held-out scenes; with pictures, `errors` and `variances` [S] are mean squares."""
        triples = g_z.explain(objects).triples
        none, counts = torch.zeros(0, dtype=torch.float64), objects.count.clamp_min(0).cpu()
        densities = tuple(_quantiles(density) for _, density in _log_densities(g_z, objects, triples))
        reference = cls(densities, none, none, none, _given_shares(g_z, observed), 0.0)
        if errors is not None and variances is not None:
            reference = replace(
                reference,
                usual_errors=_medians(_log(errors), counts),
                unexplained=float((errors / variances).quantile(0.99)),
            )
            reference = replace(reference, picture_fits=reference._picture_fits(errors, counts).sort().values)
        return replace(reference, surprisals=reference._surprisals(g_z, objects, triples, errors))

    @property
    def pictured(self) -> bool:
        return len(self.picture_fits) > 0

    def typicality(self, g_z: StructuralModel, objects: Scenes, triples: Triples, errors: Tensor | None) -> Tensor:
        """[S] in [0, 1]; a tie counts half. Without the pictures' `errors` [S], only the values are compared."""
        parts = 1 if errors is None else 2
        held_out = self.surprisals[:, :parts].sum(1).sort().values
        return 1 - _midranks(self._surprisals(g_z, objects, triples, errors).sum(1), held_out) / len(held_out)

    def _surprisals(self, g_z: StructuralModel, objects: Scenes, triples: Triples, errors: Tensor | None) -> Tensor:
        """[S, 2]. A scene with no values to judge gets the median, log 2."""
        sums = torch.zeros(3, len(objects), dtype=torch.float64)
        for (scene, density), held_out in zip(_log_densities(g_z, objects, triples), self.densities, strict=True):
            if len(held_out):
                variance, mean = torch.var_mean(_surprisal(held_out, held_out), correction=0)
                sums.index_add_(
                    1, scene, torch.stack(torch.broadcast_tensors(_surprisal(density, held_out), mean, variance))
                )
        statistic, mean, variance = sums
        tail = torch.special.gammaincc(mean**2 / variance, statistic * mean / variance).where(variance > 0, 0.5)
        picture = torch.zeros_like(tail)
        if errors is not None and self.pictured:
            fits, spread = self._picture_fits(errors, objects.count.cpu()), self.picture_fits.std(correction=0)
            picture = _surprisal(fits, self.picture_fits, unit=float(spread) or 1.0)
        return torch.stack([-tail.log(), picture], dim=1)

    def _picture_fits(self, errors: Tensor, counts: Tensor) -> Tensor:
        return self.usual_errors[counts.clamp(0, len(self.usual_errors) - 1)] - _log(errors)


def _log_densities(g_z: StructuralModel, objects: Scenes, triples: Triples) -> Iterator[tuple[Tensor, Tensor]]:
    """For each equation, then each scene attribute: the scenes [values] of its values, and their log-densities.

    An object's equation is that of its asserted relation. A value is left out if it is intervened or missing, or
    its cause is missing. One that the model cannot read has the density 0.
    """
    table, raw, structure = g_z.table(objects), g_z.expansion.raw(objects), g_z.structure
    links, everyone = links_of(table, triples), torch.arange(len(table), device=raw.device)
    free, unreadable = torch.ones_like(table.seen), raw.isfinite() & ~table.seen
    found = []
    for index, relation in enumerate(structure.relations):
        its = links[links.relation == index]
        for equation in relation.equations:
            free[equation.target, its.subject] = False
            found.append((equation.target, its.subject, equation.log_prob(table, its.subject, its.parent)))
    for equation in structure.base:
        rows = everyone[free[equation.target]]
        found.append((equation.target, rows, equation.log_prob(table)[rows]))
    firsts = everyone[table.slot == 0]
    for index in range(g_z.expansion.attributes, g_z.expansion.named):  # They have no equations, only distributions.
        variable, coded = g_z.expansion.variables[index], table.filled[index, firsts]
        density = variable.mass[coded.long()].log() if variable.discrete else -coded.abs()
        found.append((index, firsts, density.where(table.seen[index, firsts], torch.nan)))
    for target, rows, density in found:
        density = density.double().masked_fill(unreadable[target, rows], -math.inf)
        known = ~density.isnan()
        if objects.intervened is not None:
            known &= ~objects.intervened[table.scene[rows], table.slot[rows], target]
        yield table.scene[rows[known]].cpu(), _rounded(density[known].cpu())


def _quantiles(values: Tensor) -> Tensor:
    """Sorted, and evenly thinned to `QUANTILES` at most."""
    return values.sort().values[torch.linspace(0, len(values) - 1, min(len(values), QUANTILES)).round().long()]


def _rounded(density: Tensor) -> Tensor:
    """To a thousandth of a nat, so that equal values stay tied whatever batch they are computed in."""
    return density.round(decimals=3)


def _surprisal(fits: Tensor, held_out: Tensor, unit: float = 1.0) -> Tensor:
    """−log of the share of sorted `held_out` fits that are worse. Past the worst, it grows by 1 with each `unit`."""
    share = (_midranks(fits, held_out) + 0.5) / (len(held_out) + 1)
    return ((held_out[0] - fits) / unit).nan_to_num().clamp(0, FARTHEST) - share.log()


def _midranks(values: Tensor, ordered: Tensor) -> Tensor:
    """How many of `ordered` lie below each value, with equal ones counting half."""
    below, through = (torch.searchsorted(ordered, values.contiguous(), right=right) for right in (False, True))
    return (below + through).double() / 2


def _log(errors: Tensor) -> Tensor:
    return (errors.double().cpu() + SMALLEST_ERROR).log()


def _medians(values: Tensor, counts: Tensor) -> Tensor:
    """[K + 1]: the median of `values` [S] for each number of objects."""
    sizes = counts.bincount()
    common: Sequence[int] = (sizes >= min(SCENES_PER_COUNT, int(sizes.max()))).nonzero()[:, 0].tolist()
    medians = [float(values[counts == count].median()) for count in common]
    return torch.from_numpy(np.interp(np.arange(len(sizes)), common, medians))


def _given_shares(g_z: StructuralModel, objects: Scenes) -> Tensor:
    given, labels = objects.variables().isfinite().cpu().T.double(), objects.labels[objects.present].cpu()
    classes = len(g_z.expansion.variables[-1].knots)
    given[:, -1] = (labels >= 0).double().mean()
    totals = given.new_zeros(classes, given.shape[1]).index_add(0, labels % classes, given)
    return totals / (labels % classes).bincount(minlength=classes).add(1)[:, None]  # A rare label promises little.
