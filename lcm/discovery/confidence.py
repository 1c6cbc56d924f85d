"""How far an equation's form misfits, and how sure that leaves a claim that rests on its likelihood."""

import math
from statistics import NormalDist

import numpy as np
import torch

from lcm.discovery import thresholds
from lcm.discovery.design import Design
from lcm.discovery.extensions import sums_of_squares
from lcm.discovery.fitting import Fit
from lcm.discovery.forms import columns_of, products_of
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.table import Column, arranged


def confidence(evidence: float, needed: float) -> float:
    """Φ(z · evidence / needed), a probit with 1/2 at no evidence and `DECIDED` at just enough.

    >>> [round(confidence(each, 20), 2) for each in (0, 20, 1000)]
    [0.5, 0.9, 0.99]
    """
    normal = NormalDist()
    return min(normal.cdf(normal.inv_cdf(thresholds.DECIDED) * max(evidence, 0) / needed), thresholds.SUREST)


def lack_of_fit(score: CrossValidatedScore, rows: Rows, fit: Fit) -> float:
    """The nats by which the noise depends on the causes, beyond chance: what a free density would still gain.

    It is half the χ² of a smooth test (Neyman, 1937), which regresses cosines of the noise's quantile on the causes.
    """
    table, equation, expansion = score.table, fit.equation, score.expansion
    assert table.dither is not None
    if not (causes := equation.mechanism.causes(expansion)):
        return 0.0
    targets = table.filled if equation.limits else table.targets
    quantile = equation.quantile(
        fit.value, rows.pick(targets[equation.target]), rows.pick(table.dither[equation.target])
    )
    waves = (math.pi * torch.arange(1, thresholds.NOISE_WAVES + 1, device=quantile.device)[:, None] * quantile).cos()
    smooth = columns_of(causes, expansion, thresholds.SCALE_FEATURES, thresholds.PRODUCT_LEVELS)
    columns = arranged([Column(False, 0), *smooth, *products_of(causes, expansion, 1, 1)])
    weight = rows.weight * fit.log_prob.isfinite() * rows.both(score.ordinary)
    gram, cross, total = sums_of_squares(score, Design(rows, columns), weight, waves)
    around_mean, left = total - cross[0] ** 2 / gram[0, 0], total - (cross * np.linalg.solve(gram, cross)).sum(0)
    statistic, freedom = gram[0, 0] * (1 - left / (around_mean + 1e-9)).sum(), len(waves) * (len(columns) - 1)
    chance = score.design_effect * (freedom + thresholds.DECISIVE_ERRORS * math.sqrt(2 * freedom))
    return max(float(statistic) - chance, 0) / 2
