"""Fitting one equation from statistics summed over workers. Each fold's weights come from the other folds."""

from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.design import Design
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm import noise
from lcm.scm.equation import Equation
from lcm.scm.spline import SplineMechanism
from lcm.scm.table import Column


@dataclass(frozen=True, eq=False)
class Fit:
    equation: Equation
    log_prob: Tensor  # [rows], held out; NaN where a value is missing


def fit_equation(
    score: CrossValidatedScore,
    rows: Rows,
    target: int,
    columns: tuple[Column, ...],
    *,
    start: Equation | None = None,
    normal: bool = False,
    scale_like: Equation | None = None,
) -> Fit:
    """The spline equation with these columns, by weighted maximum likelihood. `start` is an earlier fit of them.

    With `normal`, the noise keeps to one narrow mode. Its scale has a slope only if that of `scale_like` has: a slope
    lets a new relation settle halfway to its reverse.
    """
    seen = None if score.table.complete else rows.seen(target, columns)
    weight = rows.weight if seen is None else rows.weight * seen
    design, values = Design(rows, columns), rows.pick(score.table.targets[target])
    variable = score.expansion.variables[target]
    flat = values.new_zeros(score.table.folds, noise.BINS + 1)
    if variable.discrete:
        weights = _softmax_regression(score, rows, design, values, weight, len(variable.knots), start)
        mechanism = design.times(weights)
        equation = Equation(target, SplineMechanism(columns, weights), values.new_zeros(3), flat)
    else:
        weights, mechanism, spread = _regression(score, design, values, weight, variable.resolution)
        spread[1] *= scale_like is None or bool(scale_like.spread[1])
        equation = Equation(target, SplineMechanism(columns, weights), spread, flat)
        standard = (values - mechanism[0]) / equation.scale(mechanism)
        equation = replace(equation, log_heights=fit_histogram(score, rows, standard, weight, normal).log())
    if not variable.discrete and variable.step and variable.step > thresholds.COARSE * float(spread[0].exp()):
        equation, log_prob = _censored(score, rows, equation, mechanism, weight)
    else:
        log_prob = equation.log_prob_given(mechanism, values, rows.fold)
    return Fit(equation, log_prob if seen is None else torch.where(seen, log_prob, torch.nan))


def _censored(
    score: CrossValidatedScore, rows: Rows, equation: Equation, mechanism: Tensor, weight: Tensor
) -> tuple[Equation, Tensor]:
    """The equation of the value before rounding, and the log-probabilities [rows] of the rounded ones.

    Rounding and dither each add step² / 12 to the variance of the residuals. Sheppard's correction takes that off,
    unless the noise itself lies on the lattice and held-out likelihood prefers it as it is.
    """
    step, values = score.expansion.variables[equation.target].step, rows.pick(score.table.filled[equation.target])
    left = (1 - step**2 / 6 / (2 * equation.spread[0]).exp()).clamp_min(thresholds.LEAST_CORRECTED)
    corrected = torch.cat([equation.spread[:1] + left.log() / 2, equation.spread[1:]])
    equations = [replace(equation, spread=spread, step=step) for spread in (equation.spread, corrected)]
    log_probs = torch.stack([each.log_prob_given(mechanism, values, rows.fold) for each in equations])
    best = int(score.comm.broadcast(score.comm.sum((log_probs @ weight).double()).argmax()))
    return equations[best], log_probs[best]


def _regression(
    score: CrossValidatedScore, design: Design, values: Tensor, weight: Tensor, resolution: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Iteratively reweighted least squares, while outliers hold much of the variance: weights, mechanism and spread."""
    trusted = weight
    for _ in range(thresholds.REWEIGHTINGS):
        grams = torch.cat([design.grams(trusted), design.moments((values * trusted)[None])], dim=2)
        grams = score.comm.sum(grams.double())
        others = grams.sum(0) - grams
        ridge = (thresholds.RIDGE + 1e-6 * others[0, 0, 0]) * torch.eye(len(design)).to(others)
        weights = torch.linalg.solve(others[..., :-1] + ridge, others[..., -1:]).to(values.dtype)
        mechanism = design.times(weights)
        miss = (values - mechanism[0]).abs()
        sample = torch.stack([torch.ones_like(miss), miss, mechanism[0]])
        moments = score.comm.sum(((sample * weight) @ sample.T).double()).tolist()
        count = max(moments[0][0], 1e-6)
        typical = max(moments[0][1] / count, resolution * thresholds.FINEST_RESIDUAL)
        if moments[1][1] / count < thresholds.HEAVY_TAILED * typical**2:
            break
        trusted = weight / (1 + (miss / (thresholds.CAUCHY_SCALE * typical)).square())
    pivot = moments[0][2] / count
    covariance = moments[1][2] / count - typical * pivot
    variance = moments[2][2] / count - pivot**2
    chance = thresholds.SCALE_SLOPE_CHI2 * variance * abs(moments[1][1] / count - typical**2)
    clear = variance > thresholds.FLAT_MECHANISM and count * covariance**2 > chance
    scale_slope = covariance / variance / typical if clear else 0.0
    spread = values.new_tensor(
        [1.2533 * typical, scale_slope, pivot]
    )  # √(π/2): a normal's deviation from its mean miss
    return weights, mechanism, torch.cat([spread[:1].log(), spread[1:]])


def fit_histogram(score: CrossValidatedScore, rows: Rows, standard: Tensor, weight: Tensor, normal: bool) -> Tensor:
    """[folds, BINS + 1]: the other folds' histogram, smoothed as much as held-out likelihood likes best."""
    kernels, pilot = (each.to(standard.device) for each in _smoothers())
    folds, nodes = score.table.folds, noise.BINS + 1
    if normal:
        return pilot.to(standard.dtype).expand(folds, -1)
    index, within, _ = noise.locate(standard)
    index, upper = index + rows.fold * nodes, weight * within
    counts = index.bincount(weight - upper, folds * nodes) + index.bincount(upper, folds * nodes).roll(1)
    counts = score.comm.sum(counts.double()).view(folds, nodes)
    others = counts.sum(0) - counts
    heights = noise.normalised((others + 1e-9) @ kernels * pilot + 1 + 1e-4 * others.sum(1, keepdim=True))
    best = score.comm.broadcast((counts * heights.log()).sum((1, 2)).argmax())
    return heights[best].to(standard.dtype)


@cache
def _smoothers() -> tuple[Tensor, Tensor]:
    """Kernels [bandwidths, nodes, nodes] that turn counts into a smooth ratio to the normal pilot, and that pilot."""
    pilot, nodes = noise.gaussian_heights(), torch.arange(noise.BINS + 1.0, dtype=torch.float64)
    kernels = (-((nodes[:, None] - nodes) / torch.tensor(thresholds.BANDWIDTHS)[:, None, None]).square() / 2).exp()
    expected = pilot / noise.BINS * torch.where((nodes == 0) | (nodes == noise.BINS), 0.5, 1.0)
    return kernels / (expected @ kernels)[:, None], pilot


def _softmax_regression(
    score: CrossValidatedScore,
    rows: Rows,
    design: Design,
    values: Tensor,
    weight: Tensor,
    levels: int,
    start: Equation | None,
) -> Tensor:
    """Damped Newton steps, level by level, on all rows; then one more step for each fold, which takes its rows out."""
    hits = (values == torch.arange(levels, device=values.device)[:, None]).to(values.dtype)
    weights = values.new_zeros(levels, len(design)) if start is None else start.mechanism.weights.mean(0).T
    ridge, damping = thresholds.LOGIT_RIDGE, thresholds.BINARY_DAMPING if levels == 2 else thresholds.DAMPING
    least = 1e-6 + thresholds.FAR_OUT_CURVATURE * (1 - rows.both(score.ordinary))
    for _ in range(thresholds.WARM_NEWTON_STEPS if start else thresholds.NEWTON_STEPS):
        chance = design.times(weights.T.expand(score.table.folds, -1, -1)).softmax(0)
        gradients = score.comm.sum(design.moments((hits - chance) * weight).permute(2, 1, 0).double())
        curvature = torch.stack([design.grams(each).sum(0) for each in (chance * (1 - chance) + least) * weight])
        curvature = score.comm.sum(curvature.double()) + ridge * torch.eye(len(design)).to(gradients)
        steps = damping * torch.linalg.solve(curvature, gradients - ridge / score.table.folds * weights[..., None])
        step = steps.sum(2)
        weights = weights + (step / (step.abs().amax() / thresholds.LARGEST_STEP).clamp_min(1)).to(values.dtype)
    leave_out = (steps - steps.mean(2, keepdim=True)) * score.table.folds / max(score.table.folds - 1, 1)
    return (weights[..., None] - leave_out.to(values.dtype)).permute(2, 1, 0).contiguous()
