"""The gain that a variable can show without being a cause, because of how the data was recorded. In nats."""

import math
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from lcm.discovery import thresholds
from lcm.discovery.screening import Screen
from lcm.scm.mechanism import Cause
from lcm.scm.table import Column

Matrix = NDArray[np.float64]


def selection_leak(
    screen: Screen, cause: Cause, target: Cause, others: Collection[Cause], predictors: Collection[Column]
) -> float:
    """Where some values of a feature W are never observed with the rest, no weights undo the selection on it.

    It narrows W from variance 1 to v, as a normal factor of precision π = 1/v − 1 would. By the Pearson–Lawley
    formula, X and Y then have the squared partial correlation e(X)·e(Y)·(π / (1 − π·σ²))², where each e is the
    variance of W that only that variable explains, and σ² is what all leave. With X = Y it measures Y's misfit.
    """
    owners, named = screen.score.expansion.owners, (cause, target, *others)
    if not (own := [screen.place[each] for each in predictors if Cause(False, owners[each.first]) not in named]):
        return 0.0
    given = [place for each in others for place in _places(screen, each)]
    ends = [_places(screen, each) for each in (cause, target)]
    sets = ([], *(given + each * (cause != target) for each in ends), given + sorted({*ends[0], *ends[1]}))
    total, one, other, left = (_least_squares(screen, own, np.eye(len(own)), each)[1] for each in sets)
    precision, explained = (1 / total - 1).clip(0), (one - left).clip(0) * (other - left).clip(0)
    return _nats(screen, float((explained * (precision / (1 - precision * np.minimum(left, total))) ** 2).max()))


def rounding_leak(screen: Screen, cause: Cause, target: Cause, others: Collection[Cause]) -> float:
    """A rounded B among the `others` is B* − u, with var u = step² / 12, and u is a hidden cause of all that B* joins.

    If X and Y account for the shares s(X) and s(Y) of its variance, their squared partial correlation is s(X)·s(Y).
    """
    correlation = 0.0
    for rounded in _rounded(screen, others):
        rest = [each for each in others if each != rounded]
        shares = [_share(screen, rounded, each, rest) for each in (cause, target)]
        correlation += math.sqrt(shares[0] * shares[1])
    return _nats(screen, correlation**2)


def rounding_misfit(screen: Screen, target: Cause, causes: Collection[Cause]) -> float:
    """What an additive equation may lose because its causes are rounded: of the order of Σ s(Y)², as a leak is."""
    rounded = _rounded(screen, causes)
    shares = (_share(screen, each, target, [other for other in causes if other != each]) for each in rounded)
    return _nats(screen, sum(share**2 for share in shares))


def _rounded(screen: Screen, causes: Collection[Cause]) -> list[Cause]:
    """A function of the regime was set to its value, not rounded to it."""
    variables, settings = screen.score.expansion.variables, screen.score.contexts.settings
    return [each for each in causes if variables[each.variable].step and each.variable not in settings]


def _nats(screen: Screen, squared_correlation: float) -> float:
    return -screen.count * thresholds.LEAK_MARGIN * math.log1p(-min(squared_correlation, thresholds.LARGEST_LEAK)) / 2


def _share(screen: Screen, rounded: Cause, witness: Cause, rest: list[Cause]) -> float:
    """s = var u · the Fisher information of `witness` about B*, given the `rest`: as its effect, or as its cause."""
    variable = screen.score.expansion.variables[rounded.variable]
    own, given = _places(screen, rounded), [place for each in rest for place in _places(screen, each)]
    weights, left = _regress(screen, witness, own + given)
    jumps = variable.jumps[: len(own), : len(own)].cpu().numpy()
    as_effect = (np.diag(weights[: len(own)].T @ jumps @ weights[: len(own)]) / left).sum() / 12
    with_it, without = (_regress(screen, rounded, each)[1][0] for each in (given + _places(screen, witness), given))
    return float(np.clip(max(as_effect, variable.step**2 / 12 * (1 / with_it - 1 / without)), 0, 1))


def _regress(screen: Screen, response: Cause, places: list[int]) -> tuple[Matrix, Matrix]:
    """Weights [places, outputs] and residual variances [outputs] of a number's value, or of a category's features."""
    variable, own = screen.score.expansion.variables[response.variable], _places(screen, response)
    categorical = variable.discrete and not variable.step
    outputs = np.eye(len(own)) if categorical else variable.linear[: len(own), None].cpu().numpy()
    weights, left = _least_squares(screen, own, outputs, places)
    return weights, np.maximum(left, variable.step**2 / 12)


def _least_squares(screen: Screen, own: list[int], outputs: Matrix, places: list[int]) -> tuple[Matrix, Matrix]:
    """The same for any combinations `outputs` [own, outputs] of the screen's columns."""
    cross = screen.gram[np.ix_(places, own)] @ outputs
    weights = np.linalg.solve(screen.gram[np.ix_(places, places)] + thresholds.RIDGE * np.eye(len(places)), cross)
    left = np.diag(outputs.T @ screen.gram[np.ix_(own, own)] @ outputs) - (weights * cross).sum(0)
    return weights, np.maximum(left / max(screen.count - len(places), 1), 1e-4)


def _places(screen: Screen, cause: Cause) -> list[int]:
    """Of the cause's smoothest features in the screen."""
    span = screen.score.expansion.span(cause.variable)[: thresholds.SCREENED_FEATURES]
    return [screen.place[column] for each in span if (column := Column(cause.of_parent, each)) in screen.place]
