"""Choosing an attribute's causes among those allowed, on one set of rows."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

from lcm.search.court import Court, Gain, Rows
from lcm.search.fitting import Fit, fit_equation
from lcm.search.screening import Pool
from lcm.structure.table import Column, arranged

INTERACTING = 5
"""Products are tried among this many of the strongest causes."""
SUSPECTS = 3
"""And among this many that move only the attribute's square, as the factors of a product with mean 0 do."""


@dataclass(frozen=True, eq=False)
class Choice:
    fit: Fit
    gains: dict[int, Gain]  # by cause, numbered as in `Rules`: what the equation loses without it


class Chooser:
    """Remembers its answers: a search over orders asks nearly the same questions many times."""

    def __init__(self, court: Court, rows: Rows, normal: bool = False) -> None:
        self.court, self.rows, self.normal = court, rows, normal
        self.count = court.total(rows.weight)
        self.price = court.price(self.count)
        self.width = len(court.coding.variables)
        self._shortlists: dict[tuple[int, frozenset[int]], tuple[frozenset[int], frozenset[int]]] = {}
        self._choices: dict[tuple[int, frozenset[int], frozenset[int]], Choice] = {}
        self._fits: dict[tuple[int, tuple[Column, ...]], Fit] = {}

    def choose(self, target: int, allowed: frozenset[int]) -> Choice:
        key = (target, *self.shortlist(target, allowed))
        if key not in self._choices:
            self._choices[key] = self._decide(*key)
        return self._choices[key]

    def shortlist(self, target: int, allowed: frozenset[int]) -> tuple[frozenset[int], frozenset[int]]:
        """The causes worth a closer look, and those of them whose products are."""
        if self.rows.parent is None:
            allowed = frozenset(cause for cause in allowed if cause < self.width)
        if (target, allowed) not in self._shortlists:
            _, causes = self._select(self._everything, target, allowed)
            square = self._columns(target)[1:2] if not self.court.coding.variables[target].discrete else []
            suspects = self._everything.select(square, 0.0, allowed, most=2 * SUSPECTS)[1] if square else []
            interacting = frozenset(causes[:INTERACTING] + suspects[:SUSPECTS])
            self._shortlists[target, allowed] = (interacting.union(causes), interacting)
        return self._shortlists[target, allowed]

    @cached_property
    def _everything(self) -> Pool:
        causes = self.width + (0 if self.rows.parent is None else self.court.coding.attributes)
        return Pool(self.court, self.rows, arranged(column for each in range(causes) for column in self._columns(each)))

    def _decide(self, target: int, shortlist: frozenset[int], interacting: frozenset[int]) -> Choice:
        """Select columns, then drop the weakest cause for as long as one fails to earn its price."""
        if not shortlist:
            return Choice(self._fit(target, []), {})
        plain = [column for cause in (target, *shortlist) for column in self._columns(cause)]
        pool = Pool(self.court, self.rows, arranged(plain + self._products(interacting)), target)
        columns, causes = self._select(pool, target, shortlist)
        while True:
            fit = self._fit(target, columns)
            without = {cause: self._select(pool, target, frozenset(causes) - {cause}) for cause in causes}
            gains = {
                cause: self.court.gain(self.rows.weight * (fit.log_prob - self._fit(target, fewer).log_prob))
                for cause, (fewer, _) in without.items()
            }
            optional = [cause for cause in causes if cause not in self.court.rules.required[target]]
            weak = [cause for cause in optional if not gains[cause].exceeds(self.price)]
            if not weak:
                return Choice(fit, gains)
            columns, causes = without[min(weak, key=lambda cause: gains[cause].nats)]

    def _select(self, pool: Pool, target: int, allowed: frozenset[int]) -> tuple[list[Column], list[int]]:
        variable, outputs = self.court.coding.variables[target], self._columns(target)
        floor = 0.01 if variable.discrete else variable.resolution**2 / 12
        required = sorted(self.court.rules.required[target] & allowed)
        return pool.select(outputs if variable.discrete else outputs[:1], floor, allowed, required)

    def _fit(self, target: int, columns: list[Column]) -> Fit:
        key = (target, arranged([Column(False, 0), *columns]))
        if key not in self._fits:
            self._fits[key] = fit_equation(self.court, self.rows, *key, normal=self.normal)
        return self._fits[key]

    def _columns(self, cause: int) -> list[Column]:
        return [Column(cause >= self.width, feature) for feature in self.court.coding.span(cause % self.width)]

    def _products(self, causes: frozenset[int]) -> list[Column]:
        """Products of the smoothest features of two causes, both the object's own or both its parent's."""
        smooth = {
            cause: self._columns(cause)[: 8 if self.court.coding.variables[cause % self.width].discrete else 3]
            for cause in sorted(causes)
        }
        return [
            Column(left.of_parent, left.first, right.first)
            for one, other in combinations(smooth, 2)
            for left, right in product(smooth[one], smooth[other])
            if left.of_parent == right.of_parent
        ]
