"""Choosing an attribute's causes among those allowed, on one set of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

from torch import Tensor

from lcm.discovery.fitting import Fit, fit_equation
from lcm.discovery.score import CrossValidatedScore, Gain, Rows
from lcm.discovery.screening import Pool, Selection
from lcm.scm.equation import Equation, causes_of
from lcm.scm.table import Column, arranged

SCREENED = 7
"""The first screen, of all causes at once, looks at this many features of each number."""
INTERACTING = 5
"""Products are tried among this many of the strongest causes."""
SUSPECTS = 3
"""And among this many that move only the attribute's square, as the factors of a product with mean 0 do."""
MOST_COLUMNS = 96
"""In a number's equation; a word's has a third as many."""
PLAIN = 4
"""A cause that earns this many times its price in the screen is tested only by a thorough chooser."""


@dataclass(frozen=True, eq=False)
class Choice:
    fit: Fit
    causes: frozenset[int]  # numbered as in `Constraints`
    gains: dict[int, Gain]  # what the equation loses without each cause that was tested


class Chooser:
    """Remembers its answers: a search over orders asks nearly the same questions many times.

    On a relation's rows, an attribute's `usual` equation says which causes interact, and which need no more proof.
    """

    def __init__(
        self,
        score: CrossValidatedScore,
        rows: Rows,
        usual: Sequence[Equation] = (),
        *,
        normal: bool = False,
        thorough: bool = False,
    ) -> None:
        self.score, self.rows, self.normal, self.thorough = score, rows, normal, thorough
        self.usual = {equation.target: equation.columns for equation in usual}
        self._young_beside = {equation.target: equation for equation in usual if normal}
        self.count = score.total(rows.weight)
        self.price = score.price(self.count)
        self.width = len(score.expansion.variables)
        self._shortlists: dict[tuple[int, frozenset[int]], tuple[frozenset[int], frozenset[int]]] = {}
        self._choices: dict[tuple[int, frozenset[int], frozenset[int]], Choice] = {}
        self._fits: dict[tuple[int, tuple[Column, ...]], Fit] = {}

    def choose(self, target: int, allowed: frozenset[int]) -> Choice:
        key = (target, *self.shortlist(target, allowed))
        if key not in self._choices:
            self._choices[key] = self._decide(*key)
        return self._choices[key]

    def promises(self, target: int, allowed: frozenset[int], log_prob: Tensor) -> bool:
        """Whether anything speaks for replacing the usual equation, with its `log_prob` [N], on these rows."""
        if any(cause >= self.width for cause in self.shortlist(target, allowed)[0]):
            return True
        refitted = self._fit(target, list(self.usual[target][1:]))
        gain = self.score.gain(self.rows.weight * (refitted.log_prob - self.rows.pick(log_prob)))
        return gain.exceeds(self.score.price(self.count, self._repeats))

    def shortlist(self, target: int, allowed: frozenset[int]) -> tuple[frozenset[int], frozenset[int]]:
        """The causes worth a closer look, and those of them whose products are."""
        if self.rows.parent is None:
            allowed = frozenset(cause for cause in allowed if cause < self.width)
        if (target, allowed) not in self._shortlists:
            _, causes = self._select(self._everything, target, allowed)
            square = self._columns(target)[1:2] if not self.score.expansion.variables[target].discrete else []
            suspects = self._everything.select(square, 0.0, allowed, (), 2 * SUSPECTS)[1] if square else {}
            products = tuple(column for column in self.usual.get(target, ()) if column.second)
            known = allowed.intersection(causes_of(products, self.score.expansion, False))
            interacting = known.union([*causes][:INTERACTING], [*suspects][:SUSPECTS])
            self._shortlists[target, allowed] = (interacting.union(causes), interacting)
        return self._shortlists[target, allowed]

    @cached_property
    def _repeats(self) -> float:
        return max(self.score.total(self.rows.subjects.sum(self.rows.weight).square()) / max(self.count, 1e-9), 1.0)

    @cached_property
    def _everything(self) -> Pool:
        causes = self.width + (0 if self.rows.parent is None else self.score.expansion.attributes)
        return Pool(
            self.score,
            self.rows,
            arranged(column for each in range(causes) for column in self._columns(each, SCREENED)),
        )

    def _decide(self, target: int, shortlist: frozenset[int], interacting: frozenset[int]) -> Choice:
        """Select columns, then drop the weakest cause for as long as one fails to earn its price."""
        if not shortlist:
            return Choice(self._fit(target, []), frozenset(), {})
        plain = self._columns(target, 1) + [column for cause in shortlist for column in self._columns(cause)]
        pool = Pool(self.score, self.rows, arranged(plain + self._products(interacting)), target)
        columns, causes = self._select(pool, target, shortlist)
        prices = [self.score.price(self.count, each) for each in pool.doubts(self.usual.get(target, ()))[1].tolist()]
        while True:
            fit = self._fit(target, columns)
            doubtful = [cause for cause, loss in causes.items() if self.thorough or loss < PLAIN * prices[cause]]
            without = {cause: self._select(pool, target, frozenset(causes) - {cause}) for cause in doubtful}
            gains = {
                cause: self.score.gain(self.rows.weight * (fit.log_prob - self._fit(target, fewer).log_prob))
                for cause, (fewer, _) in without.items()
            }
            optional = [cause for cause in doubtful if cause not in self.score.constraints.required[target]]
            weak = [cause for cause in optional if not gains[cause].exceeds(prices[cause])]
            if not weak:
                return Choice(fit, frozenset(causes), gains)
            columns, causes = without[min(weak, key=lambda cause: gains[cause].nats)]

    def _select(self, pool: Pool, target: int, allowed: frozenset[int]) -> Selection:
        variable = self.score.expansion.variables[target]
        floor = 0.01 if variable.discrete else variable.resolution**2 / 12
        required = sorted(self.score.constraints.required[target] & allowed)
        most = MOST_COLUMNS // (3 if variable.discrete else 1)
        return pool.select(self._columns(target, 1), floor, allowed, required, most, self.usual.get(target, ()))

    def _fit(self, target: int, columns: list[Column]) -> Fit:
        key = (target, arranged([Column(False, 0), *columns]))
        if key not in self._fits:
            self._fits[key] = fit_equation(
                self.score, self.rows, *key, normal=self.normal, young_beside=self._young_beside.get(target)
            )
        return self._fits[key]

    def _columns(self, cause: int, smoothest: int | None = None) -> list[Column]:
        """All features of a word, and so many of a number."""
        variable = cause % self.width
        limit = None if self.score.expansion.variables[variable].discrete else smoothest
        return [Column(cause >= self.width, feature) for feature in self.score.expansion.span(variable)[:limit]]

    def _products(self, causes: frozenset[int]) -> list[Column]:
        """Products of the smoothest features of two causes, both the object's own or both its parent's."""
        smooth = {cause: self._columns(cause, 3)[:8] for cause in sorted(causes)}
        return [
            Column(left.of_parent, left.first, right.first)
            for one, other in combinations(smooth, 2)
            for left, right in product(smooth[one], smooth[other])
            if left.of_parent == right.of_parent
        ]
