"""Fitting one equation from statistics summed over workers. Each fold's weights come from the other folds."""

import math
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
from lcm.scm.basis import Variable
from lcm.scm.constants import FARTHEST
from lcm.scm.equation import Equation, interval
from lcm.scm.spline import SplineMechanism
from lcm.scm.warp import Warp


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
        step, limits = _censoring(variable, form.warp)
        ends = interval(rows.pick(table.filled[target]), step, limits) if limits else None
        found = regress(score, rows, target, form, weight, ends)
        mechanism, spread = found.value, found.spread
        spread[1] *= scale_like is None or bool(scale_like.spread[1])
        equation = Equation(target, found.mechanism, spread, flat, step, limits, form.warp)
        standard = (found.completed - mechanism[0]) / equation.scale(mechanism)
        # EM could never move a sharp edge of noise that a hidden cause shares in.
        sharp = not any(each.variable in score.expansion.hidden for each in form.causes(score.expansion))
        equation = replace(equation, log_heights=fit_histogram(score, rows, standard, weight, normal, sharp).log())
    if not (variable.discrete or form.warp) and variable.step > thresholds.COARSE * float(spread[0].exp()):
        equation, log_prob = _censored(score, rows, equation, mechanism, weight)
    else:
        log_prob = equation.log_prob_given(mechanism, rows.pick(equation.targets(table)), rows.fold)
    return Fit(equation, log_prob if seen is None else torch.where(seen, log_prob, torch.nan), mechanism)


def _censoring(variable: Variable, warp: Warp | None) -> tuple[float, tuple[float, float] | None]:
    """The step and the limits of a number's equation. Under a warp, a lattice ends at its edge, as counts end at 0."""
    if not (warp and variable.step):
        return 0.0, variable.limits
    end = warp.edge + math.copysign(variable.step / 2, warp.offset)
    return variable.step, (end, 2 * FARTHEST) if warp.offset > 0 else (-2 * FARTHEST, end)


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


def fit_histogram(
    score: CrossValidatedScore, rows: Rows, standard: Tensor, weight: Tensor, normal: bool, sharp: bool = True
) -> Tensor:
    """[folds, BINS + 1]: the other folds' histogram, smoothed as much as held-out likelihood likes best.

    If `sharp`, it may end where the values do, with the kernel renormalised there (Jones, 1993).
    """
    kernels, pilot = (each.to(standard.device) for each in _smoothers())
    folds, nodes = score.table.folds, noise.BINS + 1
    if normal:
        return pilot.to(standard.dtype).expand(folds, -1)
    index, within, _ = noise.locate(standard)
    index, upper = index + rows.fold * nodes, weight * within
    counts = index.bincount(weight - upper, folds * nodes) + index.bincount(upper, folds * nodes).roll(1)
    counts = score.comm.sum(counts.double()).view(folds, nodes)
    others = counts.sum(0) - counts
    reached = ((others.cumsum(1) > thresholds.STRAY) & (others.flip(1).cumsum(1).flip(1) > thresholds.STRAY)).double()
    support = torch.cat([torch.ones_like(reached[:1]), reached])
    expected = torch.cat([pilot[:1] / 2, pilot[1:-1], pilot[-1:] / 2]) / noise.BINS
    sums, mass = (
        (torch.cat([others + 1e-9, support * expected]) @ kernels)
        .view(2 * folds + 1, -1, nodes)
        .split([folds, folds + 1])
    )
    ratios = support[:, None] / (mass + 1e-30)
    smooth = torch.cat([sums * ratios[:1], sums * ratios[1:]][: 1 + sharp], 1).transpose(0, 1) * pilot
    heights = noise.normalised(smooth + 1 + 1e-4 * others.sum(1, keepdim=True))
    fits = (counts * heights.log()).sum((1, 2))
    fits[len(thresholds.BANDWIDTHS) :] -= score.threshold
    best = score.comm.broadcast(fits.argmax())
    return heights[best].to(standard.dtype)


@cache
def _smoothers() -> tuple[Tensor, Tensor]:
    """Normal kernels [nodes, bandwidths × nodes], and the normal pilot, to which they smooth the ratio."""
    nodes, widths = torch.arange(noise.BINS + 1.0, dtype=torch.float64), torch.tensor(thresholds.BANDWIDTHS)
    distances = (nodes[:, None, None] - nodes) / widths[:, None]
    return (-distances.square() / 2).clamp_min(-60).exp().flatten(1), noise.gaussian_heights()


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
