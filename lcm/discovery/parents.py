"""Parent-set selection: an attribute's causes among those allowed, on one set of rows.

Stepwise least squares shortlists, and backward elimination by held-out likelihood decides, as in the pruning step of
CAM (Bühlmann, Peters and Ernest, 2014).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.fitting import Fit, fit_equation
from lcm.discovery.score import CrossValidatedScore, Gain, Rows
from lcm.discovery.screening import Screen, Selection
from lcm.scm.equation import Equation
from lcm.scm.mechanism import Cause
from lcm.scm.spline import causes_of
from lcm.scm.table import Column, arranged

Causes = frozenset[Cause]


@dataclass(frozen=True, eq=False)
class ParentSet:
    fit: Fit
    causes: Causes
    gains: dict[Cause, Gain]  # what the equation loses without each cause that was tested


class ParentSetSelector:
    """Caches its answers: a search over orders asks nearly the same questions many times.

    On a relation's rows, an attribute's `base` equation says which causes interact, and which need no more proof.
    With `normal`, noise is held to one mode. With `final`, every cause is tested, however clear it is.
    """

    def __init__(
        self,
        score: CrossValidatedScore,
        rows: Rows,
        base: Sequence[Equation] = (),
        normal: bool = False,
        final: bool = False,
    ) -> None:
        self.score, self.rows, self.normal, self.final = score, rows, normal, final
        self.base = {equation.target: equation for equation in base}
        self.count = score.total(rows.weight)
        self.penalty = score.penalty(self.count)
        self._shortlists: dict[tuple[int, Causes], tuple[Causes, Causes]] = {}
        self._selected: dict[tuple[int, Causes, Causes], ParentSet] = {}
        self._fits: dict[tuple[int, tuple[Column, ...]], Fit] = {}

    def select(self, target: int, allowed: Causes) -> ParentSet:
        key = (target, *self.shortlist(target, allowed))
        if key not in self._selected:
            self._selected[key] = self._eliminate(*key)
        return self._selected[key]

    def is_promising(self, target: int, allowed: Causes, log_prob: Tensor) -> bool:
        """Whether anything speaks for replacing the base equation, with its `log_prob` [N], on these rows."""
        if any(cause.of_parent for cause in self.shortlist(target, allowed)[0]):
            return True
        refitted = self._fit(target, list(self._base_columns(target)[1:]))
        gain = self.score.gain(self.rows.weight * (refitted.log_prob - self.rows.pick(log_prob)))
        repeats = self.score.total(self.rows.subjects.sum(self.rows.weight).square()) / max(self.count, 1e-9)
        return gain.exceeds(self.score.penalty(self.count, max(repeats, 1.0)))

    def shortlist(self, target: int, allowed: Causes) -> tuple[Causes, Causes]:
        """The causes worth a closer look, and those of them whose products are."""
        if self.rows.parent is None:
            allowed = frozenset(cause for cause in allowed if not cause.of_parent)
        if (target, allowed) not in self._shortlists:
            screen, most = self._all_causes, thresholds.VARIANCE_CAUSES
            _, causes = self._stepwise(screen, target, allowed)
            square = [] if self.score.expansion.variables[target].discrete else self._columns(Cause(False, target))[1:2]
            of_variance = screen.select(square, 0.0, allowed, (), 2 * most)[1] if square else {}
            products = (column for column in self._base_columns(target) if column.second)
            known = allowed & causes_of(products, self.score.expansion)
            interacting = known.union([*causes][: thresholds.INTERACTING], [*of_variance][:most])
            self._shortlists[target, allowed] = (interacting.union(causes), interacting)
        return self._shortlists[target, allowed]

    @cached_property
    def _all_causes(self) -> Screen:
        causes = [each for each in self.score.causes if self.rows.parent is not None or not each.of_parent]
        columns = (column for each in causes for column in self._columns(each, thresholds.SCREENED_FEATURES))
        return Screen(self.score, self.rows, arranged(columns))

    def _eliminate(self, target: int, shortlist: Causes, interacting: Causes) -> ParentSet:
        """Select columns, then drop the weakest cause for as long as one's gain does not exceed its penalty."""
        if not shortlist:
            return ParentSet(self._fit(target, []), frozenset(), {})
        plain = self._columns(Cause(False, target), 1) + [each for cause in shortlist for each in self._columns(cause)]
        screen = Screen(self.score, self.rows, arranged(plain + self._products(interacting)), target)
        columns, causes = self._stepwise(screen, target, shortlist)
        effects = screen.design_effects(self._base_columns(target))[1]
        penalties = {cause: self.score.penalty(self.count, effects[self.score.causes[cause]]) for cause in shortlist}
        while True:
            fit = self._fit(target, columns)
            doubtful = [c for c, loss in causes.items() if self.final or loss < thresholds.CLEAR_CAUSE * penalties[c]]
            without = {cause: self._stepwise(screen, target, frozenset(causes) - {cause}) for cause in doubtful}
            gains = {
                cause: self.score.gain(self.rows.weight * (fit.log_prob - self._fit(target, fewer).log_prob))
                for cause, (fewer, _) in without.items()
            }
            optional = [cause for cause in doubtful if cause not in self.score.constraints.required[target]]
            if not (weak := [cause for cause in optional if not gains[cause].exceeds(penalties[cause])]):
                return ParentSet(fit, frozenset(causes), gains)
            columns, causes = without[min(weak, key=lambda cause: gains[cause].nats)]

    def _stepwise(self, screen: Screen, target: int, allowed: Causes) -> Selection:
        variable = self.score.expansion.variables[target]
        floor = thresholds.INDICATOR_VARIANCE if variable.discrete else variable.resolution**2 / 12
        most = thresholds.MOST_LOGIT_COLUMNS if variable.discrete else thresholds.MOST_COLUMNS
        outputs, required = self._columns(Cause(False, target), 1), self.score.constraints.required[target] & allowed
        return screen.select(outputs, floor, allowed, required, most, self._base_columns(target))

    def _fit(self, target: int, columns: list[Column]) -> Fit:
        key = (target, arranged([Column(False, 0), *columns]))
        if key not in self._fits:
            base = self.base.get(target) if self.normal else None
            self._fits[key] = fit_equation(self.score, self.rows, *key, normal=self.normal, scale_like=base)
        return self._fits[key]

    def _base_columns(self, target: int) -> tuple[Column, ...]:
        return self.base[target].mechanism.columns if target in self.base else ()

    def _columns(self, cause: Cause, smoothest: int | None = None) -> list[Column]:
        """All features of a categorical variable, and so many of a number."""
        limit = None if self.score.expansion.variables[cause.variable].discrete else smoothest
        return [Column(cause.of_parent, feature) for feature in self.score.expansion.span(cause.variable)[:limit]]

    def _products(self, causes: Causes) -> list[Column]:
        """Products of the smoothest features of two causes, both the object's own or both its parent's."""
        smooth = [self._columns(c, thresholds.PRODUCT_FEATURES)[: thresholds.PRODUCT_LEVELS] for c in sorted(causes)]
        return [
            Column(left.of_parent, left.first, right.first)
            for one, other in combinations(smooth, 2)
            for left, right in product(one, other)
            if left.of_parent == right.of_parent
        ]
