"""Shortlisting columns by stepwise least squares on one Gram matrix. It only proposes; held-out likelihood decides."""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.design import Design
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.mechanism import Cause
from lcm.scm.spline import causes_of
from lcm.scm.table import Column
from lcm.scm.warp import Warp

Selection = tuple[list[Column], dict[Cause, float]]
"""Columns, and their causes in order of entry, each with the nats that least squares loses without it."""


class Screen:
    """The covariance of some columns over some rows. With `target`, only rows where nothing is missing count.

    With a `warp`, the target's first column holds its warped value.
    """

    def __init__(
        self,
        score: CrossValidatedScore,
        rows: Rows,
        columns: tuple[Column, ...],
        target: int | None = None,
        warp: Warp | None = None,
    ) -> None:
        self.score, self.columns = score, columns
        self.place = {column: index for index, column in enumerate(columns)}
        owners, places = score.expansion.owners, score.causes
        self.causes = np.array(
            [[places[Cause(c.of_parent, owners[each or c.first])] for each in c[1:]] for c in columns]
        )
        self.variables, indicators = len(score.causes), score.contexts.features
        self.indicator = np.array(
            [max(each - indicators.start if each in indicators else -1 for each in c[1:]) for c in columns]
        )  # of the regime in each column, or −1
        weight = rows.weight * rows.both(score.ordinary)
        if target is not None and not score.table.complete:
            weight = weight * rows.seen(target, causes_of(columns, score.expansion))
        design = Design(rows, (Column(False, 0), *columns))
        if warp and target is not None:
            values, objects = warp(score.table.targets[target]), rows.subjects.objects
            place = 1 + self.place[Column(False, score.expansion.span(target)[0])]
            design.own[place] = values if objects is None else values[objects]
        self._rows = replace(rows, weight=weight) if target is None and not rows.intervened else None
        self._natural: dict[int, Screen] = {}
        self._centre(score.comm.sum(design.grams(weight).double().sum(0)).cpu())
        self.repeats = np.ones(len(columns))
        if rows.parent is not None:
            sums = design.per_subject(weight)
            centred = sums - (self._totals[0, :, None] / self.count).to(sums) * sums[0]
            spread = score.comm.sum(centred.square().sum(1).double())
            self.repeats = np.maximum(spread[1:].cpu().numpy() / (self.gram.diagonal() + 1e-3 * self.count), 1)

    def design_effects(self, familiar: Collection[Column]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """By column and by cause: the variance of its score over that on independent rows, clustered by subject.

        A subject's noise is the same in all its rows, so a column that is much the same in them meets it many times
        over. A `familiar` column was selected on other rows, and counts as independent.
        """
        columns = self.repeats.copy()
        columns[[self.place[column] for column in familiar if column in self.place]] = 1
        first, plain = np.unique(self.causes[:, 0], return_index=True)
        causes = np.ones(self.variables)
        causes[first] = columns[plain]
        return columns, causes

    def select(
        self,
        outputs: Sequence[Column],
        floor: float,
        allowed: Collection[Cause],
        required: Collection[Cause],
        most: int,
        familiar: Collection[Column] = (),
    ) -> Selection:
        """The `most` columns at most that predict `outputs`, down to a variance of `floor`."""
        usable = np.zeros(self.variables, dtype=bool)
        usable[[self.score.causes[cause] for cause in allowed]] = True
        forced = sorted(self.score.causes[cause] for cause in required)
        places = [self.place[column] for column in outputs]
        target = self.score.expansion.owners[outputs[0].first]
        step = _Stepwise(self._without_interventions(target), target, places, floor, familiar)
        chosen, losses = step.backward(step.forward(usable[self.causes].all(1), forced, most), forced)
        agreed = np.concatenate([chosen, np.full(most - len(chosen), -1), losses])
        agreed = self.score.comm.broadcast(torch.from_numpy(agreed)).numpy()
        chosen = [int(index) for index in agreed[:most] if index >= 0]
        places, causes = self.causes[chosen].ravel().tolist(), list(self.score.causes)
        return [self.columns[index] for index in chosen], {causes[place]: agreed[most + place] for place in places}

    def _centre(self, totals: Tensor) -> None:
        self._totals, sums = totals, totals.numpy()
        self.count = max(float(sums[0, 0]), 1e-6)
        self.gram = sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:]) / self.count

    def _without_interventions(self, target: int) -> "Screen":
        """The screen of the rows where the target follows its mechanism. The smaller part of the rows is summed."""
        score = self.score
        if self._rows is None or not score.intervened[target]:
            return self
        if target not in self._natural:
            assert score.table.intervened is not None
            few = 2 * score.intervened[target] < score.objects
            rows = self._rows.only(score.table.intervened[target] == few)
            grams = Design(rows, (Column(False, 0), *self.columns)).grams(rows.weight)
            totals = score.comm.sum(grams.double().sum(0)).cpu()
            self._natural[target] = copy(self)
            self._natural[target]._centre(self._totals - totals if few else totals)
            self._natural[target]._natural = {}
        return self._natural[target]


class _Stepwise:
    """Gains are in nats under normal noise. A column has a small penalty, and a cause's first column a larger one."""

    def __init__(
        self, screen: Screen, target: int, outputs: list[int], floor: float, familiar: Collection[Column]
    ) -> None:
        self.target, self.contexts, self.indicator = target, screen.score.contexts, screen.indicator
        self.threshold = screen.score.threshold
        self.gram, self.causes, self.count, self.variables = screen.gram, screen.causes, screen.count, screen.variables
        self.cross = screen.gram[:, outputs]
        self.variance = screen.gram[outputs, outputs] + floor * screen.count + 1e-9
        self.ridge = thresholds.RIDGE + 1e-5 * screen.count
        # Least squares needs many columns to bend as a softmax does by itself, so a categorical effect's cost more.
        misfit = screen.score.min_gain * screen.count / (thresholds.NUMBER_COLUMNS if len(outputs) == 1 else 1)
        columns, causes = screen.design_effects(familiar)
        columns = columns * screen.score.design_effect
        self.column_penalty = (thresholds.COLUMN_PENALTY + len(outputs)) * columns + misfit
        # Each regime's indicator is a cause of its own.
        self.column_penalty += (self.indicator >= 0) * self.threshold / thresholds.SCREEN_LENIENCY
        self.cause_penalty = np.array([screen.score.penalty(screen.count, each) for each in causes.tolist()])
        self.cause_penalty /= thresholds.SCREEN_LENIENCY

    def forward(self, usable: NDArray[np.bool_], required: Collection[int], most: int) -> list[int]:
        """Greedy selection by an incremental Cholesky factorisation."""
        candidates = np.flatnonzero(usable)
        first, second = self.causes[candidates].T
        forced = [int(np.argmax(each)) for cause in required if (each := (first == cause) & (second == cause)).any()]
        cross, left = self.cross[candidates].copy(), self.variance.copy()
        norms = self.gram[candidates, candidates] + self.ridge
        factor = np.empty((most, len(candidates)))
        unpaid = self.cause_penalty.copy()
        penalty = self.column_penalty[candidates] + unpaid[first] + unpaid[second] * (first != second)
        chosen: list[int] = []
        for size in range(min(most, len(candidates))):
            explained = np.minimum(cross**2 / (norms[:, None] * left), 0.999999)
            net = -self.count / 2 * np.log1p(-explained).sum(1) - penalty
            if self.contexts.settings:
                used = np.isin(np.arange(len(self.contexts.features)), self.indicator[chosen])
                net[np.r_[self.contexts.barred(self.target, used), False][self.indicator[candidates]]] = -np.inf
            best = forced[size] if size < len(forced) else int(net.argmax())
            if size >= len(forced) and net[best] <= 0:
                break
            root = np.sqrt(norms[best])
            factor[size] = (self.gram[candidates[best], candidates] - factor[:size, best] @ factor[:size]) / root
            gained = cross[best] / root
            cross -= factor[size][:, None] * gained
            left = np.maximum(left - gained**2, 1e-7 * self.variance)
            norms = np.maximum(norms - factor[size] ** 2, self.ridge)
            norms[best] = np.inf
            chosen.append(int(candidates[best]))
            if unpaid[first[best]] or unpaid[second[best]]:
                unpaid[[first[best], second[best]]] = 0
                penalty = self.column_penalty[candidates] + unpaid[first] + unpaid[second] * (first != second)
        return chosen

    def backward(self, chosen: list[int], required: Collection[int]) -> tuple[list[int], NDArray[np.float64]]:
        """Drop the causes that later ones made needless. Also gives the loss without each cause that stays."""
        losses = np.zeros(self.variables)
        while chosen:
            inverse = np.linalg.inv(self.gram[chosen][:, chosen] + self.ridge * np.eye(len(chosen)))
            weights = inverse @ self.cross[chosen]
            left = np.maximum(self.variance - (weights * self.cross[chosen]).sum(0), 1e-7 * self.variance)
            causes, penalties, worst, dropped = self.causes[chosen], self.column_penalty[chosen], 0.0, None
            drift = self._drift(chosen, (weights**2 / left).sum(1) / inverse.diagonal())
            for cause in sorted(set(causes.ravel().tolist()) - set(required)):
                its = np.flatnonzero((causes == cause).any(1))
                lost = (weights[its] * np.linalg.solve(inverse[its][:, its], weights[its])).sum(0)
                losses[cause] = self.count / 2 * np.log1p(lost / left).sum()
                penalty = self.cause_penalty[cause] + drift * (cause in self.contexts.settings)
                if (net := losses[cause] - penalty - penalties[its].sum()) < worst:
                    worst, dropped = net, its
            if dropped is None:
                break
            chosen = np.delete(chosen, dropped).tolist()
        return chosen, losses

    def _drift(self, chosen: list[int], shares: NDArray[np.float64]) -> float:
        """A setting's further penalty, given what each column explains as a share of the variance that is left."""
        if not self.contexts.settings:
            return 0.0
        gains = np.bincount(self.indicator[chosen] + 1, self.count / 2 * shares, len(self.contexts.features) + 1)
        share = 2 * self.threshold * self.contexts.drift(gains[1:].astype(np.float64)) / self.count
        return self.count / 2 * float(np.log1p(share))
