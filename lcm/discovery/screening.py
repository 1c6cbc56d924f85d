"""Shortlisting columns by stepwise least squares on one Gram matrix. It only proposes; held-out likelihood decides."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from lcm.discovery.design import Design
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.table import Column

Selection = tuple[list[Column], dict[int, float]]
"""Columns, and their causes in order of entry, each with the nats that least squares loses without it."""


class Pool:
    """The covariance of some columns over some rows. With `target`, only rows where nothing is missing count."""

    def __init__(
        self, score: CrossValidatedScore, rows: Rows, columns: tuple[Column, ...], target: int | None = None
    ) -> None:
        self.score, self.columns = score, columns
        self.place = {column: index for index, column in enumerate(columns)}
        owners, width = score.expansion.owners, len(score.expansion.variables)
        self.causes = np.array(
            [[owners[each or column.first] + width * column.of_parent for each in column[1:]] for column in columns]
        )
        self.variables = 2 * width
        weight = rows.weight * rows.both(score.ordinary)
        if target is not None and not score.table.complete:
            weight = weight * rows.seen(target, columns)
        design = Design(rows, (Column(False, 0), *columns))
        gram = score.comm.sum(design.grams(weight).double().sum(0)).cpu().numpy()
        self.count = max(float(gram[0, 0]), 1e-6)
        self.gram = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / self.count
        self.repeats = np.ones(len(columns))
        if rows.parent is not None:
            sums = design.per_subject(weight)
            centred = sums - sums.new_tensor(gram[0, :, None] / self.count) * sums[0]
            spread = score.comm.sum(centred.square().sum(1).double())
            self.repeats = np.maximum(spread[1:].cpu().numpy() / (self.gram.diagonal() + 1e-3 * self.count), 1)

    def doubts(self, familiar: Collection[Column]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """By column and by cause: how many times more than usual chance can give it.

        A subject's noise is the same in all its rows, so a column that is much the same in them meets it many times
        over. That is no reason to doubt a `familiar` column, which was chosen on other rows.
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
        allowed: Collection[int],
        required: Collection[int],
        most: int,
        familiar: Collection[Column] = (),
    ) -> Selection:
        """The `most` columns at most that predict `outputs`, down to a variance of `floor`."""
        usable = np.zeros(self.variables, dtype=bool)
        usable[list(allowed)] = True
        places = [self.place[column] for column in outputs]
        step = _Stepwise(self, places, floor, familiar)
        chosen, losses = step.backward(step.forward(usable[self.causes].all(1), required, most), required)
        verdict = np.concatenate([chosen, np.full(most - len(chosen), -1), losses])
        verdict = self.score.comm.broadcast(torch.from_numpy(verdict)).numpy()
        chosen = [int(index) for index in verdict[:most] if index >= 0]
        causes = self.causes[chosen].ravel().tolist()
        return [self.columns[index] for index in chosen], {cause: verdict[most + cause] for cause in causes}


class _Stepwise:
    """Gains are in nats under normal noise. A column has a small price, and a cause's first column a larger one."""

    def __init__(self, pool: Pool, outputs: list[int], floor: float, familiar: Collection[Column]) -> None:
        self.gram, self.causes, self.count, self.variables = pool.gram, pool.causes, pool.count, pool.variables
        self.cross = pool.gram[:, outputs]
        self.variance = pool.gram[outputs, outputs] + floor * pool.count + 1e-9
        self.ridge = 0.05 + 1e-5 * pool.count
        # Least squares needs many columns to bend as a softmax does by itself, so a word's columns cost more.
        misfit = pool.score.min_gain * pool.count / (20 if len(outputs) == 1 else 1)
        columns, causes = pool.doubts(familiar)
        self.column_price = (2.5 + len(outputs)) * columns + misfit
        self.cause_price = np.array([pool.score.price(pool.count, each) / 3 for each in causes.tolist()])

    def forward(self, usable: NDArray[np.bool_], required: Collection[int], most: int) -> list[int]:
        """Greedy selection by an incremental Cholesky factorisation."""
        candidates = np.flatnonzero(usable)
        first, second = self.causes[candidates].T
        forced = [int(np.argmax(each)) for cause in required if (each := (first == cause) & (second == cause)).any()]
        cross, left = self.cross[candidates].copy(), self.variance.copy()
        norms = self.gram[candidates, candidates] + self.ridge
        factor = np.empty((most, len(candidates)))
        unpaid = self.cause_price.copy()
        price = self.column_price[candidates] + unpaid[first] + unpaid[second] * (first != second)
        chosen: list[int] = []
        for size in range(min(most, len(candidates))):
            explained = np.minimum(cross**2 / (norms[:, None] * left), 0.999999)
            worth = -self.count / 2 * np.log1p(-explained).sum(1) - price
            best = forced[size] if size < len(forced) else int(worth.argmax())
            if size >= len(forced) and worth[best] <= 0:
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
                price = self.column_price[candidates] + unpaid[first] + unpaid[second] * (first != second)
        return chosen

    def backward(self, chosen: list[int], required: Collection[int]) -> tuple[list[int], NDArray[np.float64]]:
        """Drop the causes that later ones made needless. Also gives the loss without each cause that stays."""
        losses = np.zeros(self.variables)
        while chosen:
            inverse = np.linalg.inv(self.gram[chosen][:, chosen] + self.ridge * np.eye(len(chosen)))
            weights = inverse @ self.cross[chosen]
            left = np.maximum(self.variance - (weights * self.cross[chosen]).sum(0), 1e-7 * self.variance)
            causes, prices, worst, dropped = self.causes[chosen], self.column_price[chosen], 0.0, None
            for cause in sorted(set(causes.ravel().tolist()) - set(required)):
                its = np.flatnonzero((causes == cause).any(1))
                lost = (weights[its] * np.linalg.solve(inverse[its][:, its], weights[its])).sum(0)
                losses[cause] = self.count / 2 * np.log1p(lost / left).sum()
                if (worth := losses[cause] - self.cause_price[cause] - prices[its].sum()) < worst:
                    worst, dropped = worth, its
            if dropped is None:
                break
            chosen = np.delete(chosen, dropped).tolist()
        return chosen, losses
