"""Robust additive regression by stepwise selection, as in MARS (Friedman, 1991) without interactions.

An input that is merely correlated with an output would carry its own variation into the prediction, and the graph
search would take that for an edge. So terms are chosen one by one, and each must clearly lower the error.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Array = NDArray[np.float64]

_KNOTS = 15  # Of a fine spline, at quantiles. A coarse one has every fourth.
_MOST_LABELS = 12  # With more labels, they shift an output but have no slopes of their own.
_MOST_INPUTS = 100  # With more inputs, as long lists of categories give, every term is a plain line.
_MOST_TERMS, _MOST_ROWS = 16, 4000  # They bound the time of a fit.
_LEAST_PENALTY = 0.01  # A column must cut the squared error by this share, however many rows make it significant.
_CAUCHY_MEDIANS = 4  # A row's weight halves at this many median residuals: 2.7 deviations of normal noise.
_FLOOR = 1e-4  # The share of an output's variance that is not worth explaining.


class SparseRegression(nn.Module):
    """Each output is a sum of terms in one input each: a line, a line per label, or a coarse or fine linear spline."""

    centre: Tensor
    scale: Tensor
    knots: Tensor
    weights: Tensor
    error: Tensor  # each output's leave-one-out root-mean-square error

    def __init__(self, inputs: int, labels: int, outputs: int) -> None:
        super().__init__()
        knots = _KNOTS if inputs <= _MOST_INPUTS else 0
        self.sloped = labels if knots and 1 < labels <= _MOST_LABELS else 0
        width = 1 + knots + self.sloped
        labelled = set(range(labels + 1))
        self.terms = [labelled]
        for first in range(labels + 1, labels + 1 + inputs * width, width):
            hinges = range(first + 1, first + 1 + knots)
            self.terms += [{first}, {first, *hinges[3::4]}, {first, *hinges}]
            self.terms += [labelled | set(range(hinges.stop, first + width))] if self.sloped else []
        shapes = {"centre": (inputs,), "scale": (inputs,), "knots": (inputs, knots), "error": (outputs,)}
        for name, shape in {**shapes, "weights": (labels + 1 + inputs * width, outputs)}.items():
            self.register_buffer(name, torch.full(shape, float(name == "scale"), dtype=torch.float64))

    def forward(self, inputs: Tensor, label: Tensor | None = None) -> Tensor:
        """[..., inputs] and one-hot [..., labels] -> [..., outputs]. A missing input counts as its mean."""
        return self._design(inputs, label) @ self.weights

    def fit(self, inputs: Tensor, outputs: Tensor, label: Tensor | None = None, robust: Sequence[bool] = ()) -> None:
        """Rows are examples, and a missing output is NaN. The `robust` outputs discount the rows that fit worst.

        An indicator must not be one of them: the ones of a rare category would be its outliers.
        """
        self.weights.zero_()
        self.error.zero_()
        if not len(inputs):
            return
        inputs = inputs.to(self.weights)
        self.centre.copy_(inputs.nanmean(0).nan_to_num())
        spread = (inputs - self.centre).square().nanmean(0).sqrt()
        self.scale.copy_(torch.where(spread > 1e-12 * self.centre.abs(), spread, torch.inf))
        ranks = torch.arange(1, self.knots.shape[1] + 1) * len(inputs) // (_KNOTS + 1)
        self.knots.copy_(self._standardised(inputs).sort(0).values[ranks].T)
        design = self._design(inputs, label).cpu().numpy()
        for index, output in enumerate(outputs.double().cpu().numpy().T):
            known = np.flatnonzero(np.isfinite(output))[:_MOST_ROWS]
            if len(known):
                weights, self.error[index] = _fit(
                    design[known], output[known], self.terms, any(robust[index : index + 1])
                )
                self.weights[:, index].copy_(torch.from_numpy(weights))

    def _standardised(self, inputs: Tensor) -> Tensor:
        return ((inputs.to(self.weights) - self.centre) / self.scale).nan_to_num()

    def _design(self, inputs: Tensor, label: Tensor | None) -> Tensor:
        lines, one = self._standardised(inputs)[..., None], self.weights.new_ones(*inputs.shape[:-1], 1)
        label = one if label is None else label.to(one)
        bases = torch.cat([lines, (lines - self.knots).relu(), lines * label[..., None, : self.sloped]], -1)
        return torch.cat([one, label, bases.flatten(-2)], -1)


def _fit(design: Array, output: Array, terms: list[set[int]], robust: bool) -> tuple[Array, float]:
    centre, scale = output.mean(), output.std() or 1.0
    output, weight = (output - centre) / scale, np.ones(len(output))
    for _ in range(2 if robust else 1):
        columns = _select(design * weight[:, None] ** 0.5, output * weight**0.5, terms)
        chosen = design[:, columns]
        for _ in range(4):
            smoother = _ridge(chosen.T * weight @ chosen, chosen.T * weight)
            residual = output - chosen @ (smoother @ output)
            if robust:
                weight = 1 / (1 + (residual / (_CAUCHY_MEDIANS * np.median(np.abs(residual)) + _FLOOR**0.5)) ** 2)
    weights = np.zeros(design.shape[1])
    weights[columns] = scale * (smoother @ output)
    weights[0] += centre
    held_out = residual / np.maximum(1 - (chosen * smoother.T).sum(1), 1e-2)
    return weights, float(scale * np.sqrt(np.mean(held_out**2)))


def _select(design: Array, output: Array, terms: list[set[int]]) -> list[int]:
    """The columns left by adding or dropping the term that most lowers log(error) + a penalty per column."""
    gram, moments, rows = design.T @ design, design.T @ output, len(output)
    penalty = max(_LEAST_PENALTY, 2 * np.log(rows + 1) / rows)

    def columns(chosen: frozenset[int]) -> list[int]:
        return sorted({0}.union(*(terms[term] for term in chosen)))

    def cost(chosen: frozenset[int]) -> float:
        used = columns(chosen)
        error = output @ output - moments[used] @ _ridge(gram[np.ix_(used, used)], moments[used])
        return (
            np.log(max(float(error), 0) / rows + _FLOOR) + penalty * len(used) if 2 * len(used) <= rows + 1 else np.inf
        )

    chosen: frozenset[int] = frozenset()
    for _ in range(_MOST_TERMS):
        best = min([chosen, *(chosen ^ {term} for term in range(len(terms)))], key=cost)
        if best == chosen:
            break
        chosen = best
    return columns(chosen)


def _ridge(gram: Array, moments: Array) -> Array:
    return np.linalg.solve(gram + 1e-3 * np.eye(len(gram)), moments).astype(np.float64, copy=False)
