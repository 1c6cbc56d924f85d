"""What a spline may be extended by, where held-out likelihood asks for it: a network, and causes of spread."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from lcm.discovery import thresholds
from lcm.discovery.design import Design
from lcm.discovery.fitting import Fit
from lcm.discovery.forms import Form, columns_of
from lcm.discovery.misfit import lack_of_fit, sums_of_squares
from lcm.discovery.relevance import Kernel, network_inputs
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.mechanism import Cause
from lcm.scm.spline import causes_of
from lcm.scm.table import Column, arranged
from lcm.scm.warp import Warp, warped


@dataclass(frozen=True)
class Extension:
    warp: Warp | None = None
    kernel: Kernel | None = None
    lean: bool = False  # whether the network takes the place of the spline's bends and products in its inputs
    of_spread: frozenset[Cause] = frozenset()

    def form(self, score: CrossValidatedScore, columns: Iterable[Column], allowed: Collection[Cause]) -> Form:
        """With the `columns`, a constant, and what it adds among the `allowed` causes."""
        units = self.kernel.units(allowed) if self.kernel else None
        if units and self.lean:
            inputs = units.causes(score.expansion)
            linear = columns_of(inputs, score.expansion, 1)
            columns = [*linear, *(each for each in columns if not causes_of([each], score.expansion) <= inputs)]
        scale = arranged(_scale_columns(score, self.of_spread.intersection(allowed)))
        return Form(arranged({Column(False, 0), *columns}), units, scale, self.warp)


def extend(
    score: CrossValidatedScore,
    rows: Rows,
    columns: list[Column],
    warp: Warp | None,
    causes: frozenset[Cause],
    fit: Callable[[Form], Fit],
    networks: bool,
    final: bool,
) -> Extension:
    """A network, if `networks`, and then a scale among the `causes`, each if it clearly improves on the `columns`.

    The scale is the same in all regimes, for a regime's own scale counts as a change of mechanism.
    """
    penalty = score.penalty(score.total(rows.weight))

    def fitted(extension: Extension) -> Fit:
        return fit(extension.form(score, columns, causes))

    def better(old: Extension, *trials: Extension) -> Extension:
        gains = [
            score.gain(rows.weight * (fitted(each).log_prob - fitted(old).log_prob), rows.scene) for each in trials
        ]
        gain, best = max(zip(gains, trials, strict=True), key=lambda each: each[0].nats)
        return best if gain.exceeds(penalty) else old

    best, negligible = Extension(warp), thresholds.MISFIT * score.total(rows.weight)
    if not (final and networks) and lack_of_fit(score, rows, fitted(best), causes).most < negligible:
        return best
    if networks and len(network_inputs(score.expansion, causes)) > 1:
        kernel = Kernel.fitted(score, rows, fitted(best).equation.target, warp, causes, final)
        best = better(best, Extension(warp, kernel), Extension(warp, kernel, lean=True))
    return better(
        best, replace(best, of_spread=_causes_of_spread(score, rows, fitted(best), causes - {score.contexts.cause}))
    )


def _scale_columns(score: CrossValidatedScore, causes: Collection[Cause]) -> list[Column]:
    return columns_of(causes, score.expansion, thresholds.SCALE_FEATURES, thresholds.PRODUCT_LEVELS)


def _causes_of_spread(score: CrossValidatedScore, rows: Rows, fit: Fit, causes: frozenset[Cause]) -> frozenset[Cause]:
    """Backward elimination in a regression of the absolute residuals (Glejser, 1969), before any scale slope."""
    columns = arranged([Column(False, 0), *_scale_columns(score, causes)])
    weight = rows.weight * fit.log_prob.isfinite() * rows.both(score.ordinary)
    values = warped(fit.equation.warp, rows.pick(score.table.targets[fit.equation.target]))
    size = (values - fit.value[0]).abs() / fit.equation.spread[0].exp()
    gram, cross, total = sums_of_squares(score, Design(rows, columns), weight, size.log1p()[None])
    owners = [Cause(each.of_parent, score.expansion.owners[each.first]) for each in columns]

    def left(kept: frozenset[Cause]) -> float:
        places = [0, *(place for place, cause in enumerate(owners) if cause in kept)]
        inner, outer = gram[places][:, places], cross[places, 0]
        weights = np.linalg.solve(inner, outer)
        return float(total[0] - outer @ weights)

    count = float(gram[0, 0])
    while causes:
        rest, weakest = min((left(causes - {each}), each) for each in causes)
        if count / 2 * math.log((rest + 1e-9) / (left(causes) + 1e-9)) > score.penalty(count):
            break
        causes -= {weakest}
    return causes
