"""Whether an equation has the right form: its noise must then be independent of its causes."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.design import Design
from lcm.discovery.fitting import Fit
from lcm.discovery.forms import columns_of, products_of
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.mechanism import Cause
from lcm.scm.table import Column, arranged


class Misfit(NamedTuple):
    """Confidence bounds on the nats that a free density would gain."""

    least: float
    most: float


def lack_of_fit(score: CrossValidatedScore, rows: Rows, fit: Fit, causes: Collection[Cause]) -> Misfit:
    """From the χ² of a smooth test (Neyman, 1937), which regresses cosines of the noise's quantile on the `causes`."""
    table, equation, expansion = score.table, fit.equation, score.expansion
    assert table.dither is not None
    values, within = rows.pick(equation.targets(table)), rows.pick(table.dither[equation.target])
    quantile = equation.quantile(fit.value, values, within)
    waves = (math.pi * torch.arange(1, thresholds.NOISE_WAVES + 1, device=quantile.device)[:, None] * quantile).cos()
    smooth = columns_of(causes, expansion, thresholds.SCALE_FEATURES, thresholds.PRODUCT_LEVELS)
    products = products_of(columns_of([each], expansion, 1, 1) for each in sorted(causes))
    columns = arranged([Column(False, 0), *smooth, *products])
    weight = rows.weight * fit.log_prob.isfinite() * rows.both(score.ordinary)
    gram, cross, total = sums_of_squares(score, Design(rows, columns), weight, waves)
    around_mean, left = total - cross[0] ** 2 / gram[0, 0], total - (cross * np.linalg.solve(gram, cross)).sum(0)
    statistic = float(gram[0, 0] * ((around_mean - left) / (around_mean + 1e-9)).sum())
    freedom = len(waves) * (len(columns) - 1)
    excess, error = statistic - score.design_effect * freedom, score.design_effect * math.sqrt(2 * freedom)
    return Misfit(*(max(excess + side * thresholds.DECISIVE_ERRORS * error, 0) / 2 for side in (-1, 1)))


def sums_of_squares(
    score: CrossValidatedScore, design: Design, weight: Tensor, values: Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """XWXᵀ with a ridge, XWYᵀ and the diagonal of YWYᵀ, for `values` Y [outputs, rows], the same on every worker."""
    own = torch.cat([design.grams(weight).sum(0), design.moments(values * weight).sum(0)], dim=1)
    sums, totals = (score.comm.sum(each.double()).cpu().numpy() for each in (own, values.square() @ weight))
    return sums[:, : len(design)] + thresholds.RIDGE * np.eye(len(design)), sums[:, len(design) :], totals
