"""A small network for every attribute, with a gate on each of its possible causes. All are computed in one batch."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import silu

from lcm.discovery import thresholds
from lcm.scm.table import Table


class Objects(NamedTuple):
    """A table as the networks read it. F inputs stand for its V − 1 variables, and L for the label."""

    inputs: Tensor  # [N, F]
    labels: Tensor  # [N, L]
    known: Tensor  # [N, V − 1] bool: where a variable can serve as a cause
    targets: Tensor  # [N, D]
    scored: Tensor  # [N, D] bool: where an attribute counts as an effect

    @classmethod
    def of(cls, table: Table) -> Self:
        """Numbers have their tails drawn in. An effect with ties becomes normal scores, with ties broken at random."""
        assert table.dither is not None
        spans, targets = _spans(table), []
        for target, (values, dither) in enumerate(zip(table.filled, table.dither, strict=False)):
            ordered = values[table.seen[target]].sort().values
            low, high = (torch.searchsorted(ordered, values, right=right) for right in (False, True))
            scores = torch.special.ndtri((low + dither * (high - low) + 0.5) / (len(ordered) + 1))
            targets.append(scores if len(ordered.unique()) < thresholds.UNTIED * len(ordered) else _drawn_in(values))
        return cls(
            _drawn_in(table.features[[feature for span in spans[:-1] for feature in span]]).T.contiguous(),
            _drawn_in(table.features[list(spans[-1])]).T.contiguous(),
            table.seen[:-1].T.contiguous(),
            torch.stack(targets, dim=1),
            table.natural.T.contiguous(),
        )


@dataclass(frozen=True, eq=False)
class GatedNetworks:
    """z = location + exp(log scale) · noise, where both come from an MLP of the open inputs and of the gates.

    The noise is a mixture of normals. A label shifts both, and may have slopes of its own.
    """

    weights: dict[str, Tensor]
    owners: Tensor  # [F]: the variable of each input

    @classmethod
    def fresh(cls, table: Table, generator: torch.Generator) -> Self:
        *spans, label = _spans(table)
        owners = [variable for variable, span in enumerate(spans) for _ in span]
        size, width, parts = table.expansion.attributes, thresholds.HIDDEN_UNITS, thresholds.NOISE_COMPONENTS

        def normal(*shape: int, deviation: float) -> Tensor:
            return deviation * torch.randn(shape, generator=generator)

        noise = torch.zeros(3, parts, size, 1)  # log weights, means and log scales
        noise[1] = torch.linspace(-0.5, 0.5, parts)[:, None, None]
        weights = {
            "first": normal(size, len(owners), width, deviation=1 / math.sqrt(min(max(len(owners), 1), width))),
            "first_gates": torch.zeros(size, len(spans), width),
            "first_bias": normal(size, 1, width, deviation=0.5),
            "second": normal(size, width, width, deviation=1 / math.sqrt(width)),
            "second_bias": torch.zeros(size, 1, width),
            "last": torch.zeros(size, width, 2),
            "last_bias": torch.zeros(size, 1, 2),
            "class_offsets": torch.zeros(size, len(label), 2),
            "class_slopes": torch.zeros(size, len(owners), len(label)),
            "noise": noise,
        }
        return cls({name: each.to(table.coded) for name, each in weights.items()}, table.count.new_tensor(owners))

    def nll(self, objects: Objects, gates: Tensor) -> Tensor:
        """[D, N], up to a constant, under `gates` [D, N, V − 1] of 0 and 1."""
        w = self.weights
        inputs = objects.inputs * (gates if len(self.owners) == gates.shape[2] else gates[..., self.owners])
        hidden = silu(w["first_bias"].baddbmm(inputs, w["first"]).baddbmm(gates, w["first_gates"]))
        outputs = w["last_bias"].baddbmm(silu(w["second_bias"].baddbmm(hidden, w["second"])), w["last"])
        location, log_scale = outputs.unbind(2)
        if objects.labels.shape[1]:
            shift, stretch = (objects.labels @ w["class_offsets"]).unbind(2)
            location = location + shift + (inputs @ w["class_slopes"] * objects.labels).sum(2)
            log_scale = log_scale + stretch
        log_scale = log_scale.clamp(*thresholds.LOG_SCALES)
        log_weights, means, log_widths = w["noise"]
        standard = ((objects.targets.T - location) / log_scale.exp() - means) / log_widths.exp()
        log_density = (log_weights.log_softmax(0) - log_widths - standard.square() / 2).logsumexp(0)
        return (log_scale - log_density) * objects.scored.T

    def inconsistency(self, labels: Tensor, others: Tensor) -> Tensor:
        """[N]: MC, ‖J(z, y) − J(z, y′)‖, between the classes `labels` and `others` [N, L]."""
        slopes = self.weights["class_slopes"].flatten(0, 1)
        return ((((labels - others) @ (slopes.T @ slopes)) * (labels - others)).sum(1).abs() + 1e-8).sqrt() - 1e-4


def _spans(table: Table) -> list[range]:
    """The features that stand for each variable: a number itself, or the first contrasts of a category."""
    variables = enumerate(table.expansion.variables)
    return [table.expansion.span(i)[: thresholds.PRODUCT_LEVELS if each.discrete else 1] for i, each in variables]


def _drawn_in(values: Tensor) -> Tensor:
    """Nearly unchanged within two standard deviations, and logarithmic beyond."""
    return 2 * (values / 2).asinh()
