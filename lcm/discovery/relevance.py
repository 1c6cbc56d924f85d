"""Fitting a hidden layer: its length scales and its prior, by automatic relevance determination (MacKay, 1994)."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.forms import columns_of
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.basis import BasisExpansion
from lcm.scm.mechanism import Cause
from lcm.scm.network import Units, radial
from lcm.scm.table import Column, arranged
from lcm.scm.warp import Warp, warped


@dataclass(frozen=True, eq=False)
class Kernel:
    """A squared-exponential kernel with inducing points. Its tensors are float64, on the CPU."""

    score: CrossValidatedScore
    inputs: tuple[int, ...]  # features
    relevance: Tensor  # [inputs]
    centres: Tensor  # [inputs, M]
    noise: float  # its variance over the kernel's
    _units: dict[tuple[int, ...], Units] = field(default_factory=dict)

    @classmethod
    def fitted(
        cls,
        score: CrossValidatedScore,
        rows: Rows,
        target: int,
        warp: Warp | None,
        causes: Collection[Cause],
        final: bool,
    ) -> Self | None:
        """By the marginal likelihood, on a few of the `rows`, of what additive terms in the causes leave.

        Only the length scales are learnt here, so they cannot flatter a held-out score. None without enough rows.
        A `final` kernel has as many more centres as its budget allows.
        """
        table, expansion = score.table, score.expansion
        assert table.dither is not None
        inputs = columns_of(network_inputs(expansion, causes), expansion, 1, thresholds.PRODUCT_LEVELS)
        additive = columns_of(causes, expansion, thresholds.ADDITIVE_FEATURES, thresholds.PRODUCT_LEVELS)
        additive = list(arranged([Column(False, 0), *additive]))
        # The low digits of the dither pick the same rows however the scenes are spread over workers.
        weight = rows.weight * rows.seen(target, causes) * rows.both(score.ordinary)
        turn = (rows.pick(table.dither[target]) * 4096).frac()
        chosen = ((weight > 0.5) & (turn * score.total(weight > 0.5) < thresholds.KERNEL_ROWS)).nonzero()[:, 0]
        subject = chosen if rows.subject is None else rows.subject[chosen]
        own, inherited = (tuple(each for each in additive if each.of_parent == up) for up in (False, True))
        parts = [table.dither[target, subject][None], warped(warp, table.targets[target, subject])[None]]
        parts += [table.design(tuple(inputs), subject), table.design(own, subject)]
        parts += [] if rows.parent is None else [table.design(inherited, rows.parent[chosen])]
        sample = score.comm.gather(torch.cat(parts).T).double().cpu()
        if len(sample) < thresholds.FEWEST_KERNEL_ROWS + len(additive):
            return None
        _, values, points, design = sample[sample[:, 0].argsort()].T.split([1, 1, len(inputs), len(additive)])
        most = min(thresholds.UNITS_PER_PAIR * len(inputs) ** 2, len(sample) // 2)
        budgets = (
            thresholds.UNIT_BUDGETS[final] / each for each in (score.objects, thresholds.KERNEL_STEPS * len(sample))
        )
        centres, tuned = (points[:, : min(max(int(each**0.5), thresholds.FEWEST_UNITS), most)] for each in budgets)
        found = score.comm.broadcast(_maximise(values[0], points, design, tuned)).exp()
        return cls(score, tuple(each.first for each in inputs), found[:-1], centres, float(found[-1]))

    def units(self, causes: Collection[Cause]) -> Units | None:
        """Its hidden layer on those of the causes that are relevant; None unless two are left to interact."""
        owners, coded = self.score.expansion.owners, self.score.table.coded
        kept = [
            place
            for place, (feature, relevance) in enumerate(zip(self.inputs, self.relevance.tolist(), strict=True))
            if Cause(False, owners[feature]) in causes and relevance > thresholds.LEAST_RELEVANCE
        ]
        if len({owners[self.inputs[place]] for place in kept}) < 2:
            return None
        if (inputs := tuple(self.inputs[place] for place in kept)) not in self._units:
            centres = self.centres[kept] * self.relevance[kept, None]
            variances, axes = torch.linalg.eigh(radial(centres, centres))
            resolved = variances > thresholds.KERNEL_JITTER
            mixing = (axes[:, resolved] * (thresholds.RIDGE / self.noise / variances[resolved]).sqrt()).T
            self._units[inputs] = Units(inputs, *(each.to(coded) for each in (self.relevance[kept], centres, mixing)))
        return self._units[inputs]


def network_inputs(expansion: BasisExpansion, causes: Collection[Cause]) -> list[Cause]:
    """The object's own variables, but for its hidden causes, whose posterior a network would make slow."""
    return [each for each in causes if not each.of_parent and each.variable not in expansion.per_object]


def _maximise(values: Tensor, points: Tensor, design: Tensor, centres: Tensor) -> Tensor:
    """[inputs + 1]: the log relevances and log noise that are likeliest, with a flat prior on the design's weights."""
    basis = torch.linalg.qr(design.T).Q
    left, eye = values - basis @ (basis.T @ values), torch.eye(centres.shape[1], dtype=values.dtype)

    def loss(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        with torch.enable_grad():
            logs = torch.from_numpy(point).requires_grad_()
            relevance, noise = logs[:-1, None].exp(), logs[-1].exp()
            hidden = radial(points * relevance, centres * relevance)
            prior = noise * (radial(centres * relevance, centres * relevance) + thresholds.KERNEL_JITTER * eye)
            explained = hidden @ basis
            factors = torch.linalg.cholesky_ex(
                torch.stack([hidden @ hidden.T - explained @ explained.T + prior, prior])
            ).L
            fitted = torch.linalg.solve_triangular(factors[0], hidden @ left[:, None], upper=False)
            posterior, before = factors.diagonal(dim1=1, dim2=2).log().sum(1)
            value = (left @ left - fitted.square().sum()).clamp_min(1e-9).log() / 2 + (posterior - before) / len(left)
            return value.item(), torch.autograd.grad(value, logs)[0].numpy()

    start = np.log([*[1 / math.sqrt(len(points))] * len(points), thresholds.NOISE_SHARES[1]])
    bounds = np.log([*[thresholds.RELEVANCES] * len(points), thresholds.NOISE_SHARES[::2]])
    options = {"maxfun": thresholds.KERNEL_STEPS, "gtol": thresholds.KERNEL_TOLERANCE}
    return torch.from_numpy(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)
