"""Fitting one equation from statistics summed over workers. Each fold's weights come from the other folds."""

from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.design import Design
from lcm.discovery.forms import Form
from lcm.discovery.regression import regress
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm import noise
from lcm.scm.equation import Equation
from lcm.scm.spline import SplineMechanism


@dataclass(frozen=True, eq=False)
class Fit:
    equation: Equation
    log_prob: Tensor  # [rows], held out; NaN where a value is missing
    value: Tensor  # [outputs, rows]: of the mechanism, held out


def fit_equation(
    score: CrossValidatedScore,
    rows: Rows,
    target: int,
    form: Form,
    *,
    start: Equation | None = None,
    normal: bool = False,
    scale_like: Equation | None = None,
) -> Fit:
    """The equation of this form, by weighted maximum likelihood. `start` is an earlier fit of it.

    With `normal`, the noise keeps to one narrow mode. Its scale has a slope only if that of `scale_like` has: a slope
    lets a new relation settle halfway to its reverse.
    """
    table, variable = score.table, score.expansion.variables[target]
    seen = None if table.complete else rows.seen(target, form.causes(score.expansion))
    weight = rows.weight if seen is None else rows.weight * seen
    values, flat = rows.pick(table.targets[target]), weight.new_zeros(table.folds, noise.BINS + 1)
    if variable.discrete:
        design = Design(rows, form.columns)
        weights = _softmax_regression(score, rows, design, values, weight, len(variable.knots), start)
        mechanism = design.times(weights)
        equation = Equation(target, SplineMechanism(form.columns, weights), values.new_zeros(3), flat)
    else:
        found = regress(score, rows, target, form, weight)
        mechanism, spread = found.value, found.spread
        spread[1] *= scale_like is None or bool(scale_like.spread[1])
        equation = Equation(target, found.mechanism, spread, flat, limits=variable.limits)
        standard = (found.completed - mechanism[0]) / equation.scale(mechanism)
        equation = replace(equation, log_heights=fit_histogram(score, rows, standard, weight, normal).log())
    if not variable.discrete and variable.step and variable.step > thresholds.COARSE * float(spread[0].exp()):
        equation, log_prob = _censored(score, rows, equation, mechanism, weight)
    else:
        values = rows.pick(table.filled[target]) if equation.limits else values
        log_prob = equation.log_prob_given(mechanism, values, rows.fold)
    return Fit(equation, log_prob if seen is None else torch.where(seen, log_prob, torch.nan), mechanism)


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
    weights = values.new_zeros(levels, len(design)) if start is None else start.mechanism.parameters()[0].mean(0).T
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
