"""Parent-set selection: an attribute's causes among those allowed, on one set of rows.

Stepwise least squares shortlists, and backward elimination by held-out likelihood decides, as in the pruning step of
CAM (Bühlmann, Peters and Ernest, 2014).
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.extensions import Extension, extend
from lcm.discovery.fitting import Fit, fit_equation
from lcm.discovery.forms import Form, columns_of, products_of
from lcm.discovery.leakage import rounding_leak, rounding_misfit, selection_leak
from lcm.discovery.score import CrossValidatedScore, Gain, Rows
from lcm.discovery.screening import Screen, Selection
from lcm.discovery.warps import propose_warp
from lcm.scm.constants import ENCODED_FEATURES
from lcm.scm.equation import Equation
from lcm.scm.mechanism import Cause
from lcm.scm.spline import causes_of
from lcm.scm.table import Column, arranged
from lcm.scm.warp import Warp

Causes = frozenset[Cause]


@dataclass(frozen=True, eq=False)
class ParentSet:
    fit: Fit
    causes: Causes
    gains: dict[Cause, Gain]  # what the equation loses without each cause that was tested
    selective: frozenset[int]  # its variables whose gaps are not pure chance
    leaking: Form | None = None  # its form before a cause that gains only by leakage was dropped, if one was
    misfit: float = 0.0  # the nats that rounding and selection may cost it


class ParentSetSelector:
    """Caches its answers: a search over orders asks nearly the same questions many times.

    On a relation's rows, an attribute's `base` equation says which causes interact, and which need no more proof.
    With `normal`, noise is held to one mode. The attributes in `flexible` may have a network,
    and the causes that it gives them are always worth a closer look.
    """

    def __init__(
        self,
        score: CrossValidatedScore,
        rows: Rows,
        base: Sequence[Equation] = (),
        normal: bool = False,
        flexible: Mapping[int, Causes] | None = None,
    ) -> None:
        self.score, self.rows, self.normal, self.final = score, rows, normal, False
        self.flexible = flexible or {}
        self.base = {equation.target: equation for equation in base}
        self.count = score.total(rows.weight)
        self.penalty = score.penalty(self.count)
        self._shortlists: dict[tuple[int, Causes], tuple[Causes, Causes]] = {}
        self._selected: dict[tuple[int, Causes, Causes], ParentSet] = {}
        self._fits: dict[tuple[int, Form, frozenset[int]], Fit] = {}
        self._observed: dict[frozenset[int], Rows] = {frozenset(): rows}

    def as_final(self) -> Self:
        """One that tests every cause, however clear it is. It shares this one's fits."""
        final = copy(self)
        final.final, final._selected = True, {}
        return final

    def select(self, target: int, allowed: Causes) -> ParentSet:
        shortlist, interacting = self.shortlist(target, allowed)
        if self.final and target in self.flexible and len(shortlist) > 1:  # A network may need what no spline sees.
            others = sorted(each for each in allowed - shortlist if not each.of_parent)
            shortlist = shortlist.union(others if len(shortlist) + len(others) <= thresholds.MOST_INPUTS else ())
        key = (target, shortlist, interacting)
        if key not in self._selected:
            self._selected[key] = self._eliminate(*key)
        return self._selected[key]

    def fit(self, target: int, form: Form, selective: frozenset[int] = frozenset()) -> Fit:
        """The equation of this form, with a constant, on the rows where the `selective` variables are observed."""
        key = (target, form._replace(columns=arranged({Column(False, 0), *form.columns})), selective)
        if key not in self._fits:
            rows, base = self._where_observed(selective), self.base.get(target) if self.normal else None
            self._fits[key] = fit_equation(self.score, rows, *key[:2], normal=self.normal, scale_like=base)
        return self._fits[key]

    def gain(self, difference: Tensor, selective: frozenset[int] = frozenset()) -> Gain:
        """From a `difference` [rows] in log-probability, on those same rows."""
        return self.score.gain(self._where_observed(selective).weight * difference, self.rows.scene)

    def is_promising(self, target: int, allowed: Causes, log_prob: Tensor) -> bool:
        """Whether anything speaks for replacing the base equation, with its `log_prob` [N], on these rows."""
        if any(cause.of_parent for cause in self.shortlist(target, allowed)[0]):
            return True
        spline = Form.of(self.base[target])._replace(units=None, scale=())
        gain = self.gain(self.fit(target, spline).log_prob - self.rows.pick(log_prob))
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
            proposed = allowed & self.flexible.get(target, frozenset())
            if interacting and (regime := self.score.contexts.cause) in allowed and regime:
                interacting |= {regime}
            self._shortlists[target, allowed] = (interacting.union(causes, proposed), interacting)
        return self._shortlists[target, allowed]

    @cached_property
    def _all_causes(self) -> Screen:
        causes = [each for each in self.score.causes if self.rows.parent is not None or not each.of_parent]
        columns = (column for each in causes for column in self._columns(each, thresholds.SCREENED_FEATURES))
        return Screen(self.score, self.rows, arranged(columns))

    def _eliminate(self, target: int, shortlist: Causes, interacting: Causes) -> ParentSet:
        """Select columns, then drop the weakest cause for as long as one's gain does not exceed its penalty.

        An equation and those that it is compared with are fitted on the same rows.
        """
        if not shortlist:
            return self._without_causes(target)
        plain = self._columns(Cause(False, target), 1) + [each for cause in shortlist for each in self._columns(cause)]
        gaps = self._selective(target, shortlist)
        predictors = [Column(False, feature) for feature in self.score.missingness.predictors(gaps)]
        screened = arranged({*plain, *predictors, *self._products(target, interacting)})
        screen = Screen(self.score, screen_rows := self._where_observed(gaps), screened, target)
        extension, searched, (columns, first) = Extension(), screen, self._stepwise(screen, target, shortlist)
        if warp := self._warp(target, gaps, columns):
            its = Screen(self.score, screen_rows, screened, target, warp)
            selection = self._stepwise(its, target, shortlist)
            if self._improves(target, gaps, Form(tuple(selection[0]), warp=warp), Form(tuple(columns))):
                extension, searched, (columns, first) = Extension(warp), its, selection

        def among(allowed: Causes) -> tuple[Form, dict[Cause, float]]:
            """Also the nats that least squares loses without each cause."""
            chosen, losses = (columns, first) if allowed == shortlist else self._stepwise(searched, target, allowed)
            form = extension.form(self.score, chosen, allowed)
            return form, dict.fromkeys(sorted(form.causes(self.score.expansion)), 0.0) | losses

        if self._may_extend(target) and not self._leaks_much(gaps):
            fitter = partial(self.fit, target, selective=gaps)
            extension = extend(
                self.score, screen_rows, columns, extension.warp, shortlist, fitter, target in self.flexible, self.final
            )
        form, causes = among(shortlist)
        effects = screen.design_effects(self._base_columns(target))[1]
        test_all = self.final or (self.score.table.block is not None and not self.normal)
        leaking: Form | None = None
        while True:
            fit, penalties, leaks = self.fit(target, form, gaps := self._selective(target, causes)), {}, {}
            for cause in causes:
                edge = (screen, cause, Cause(False, target), sorted(causes.keys() - {cause}))
                leaks[cause] = rounding_leak(*edge) + selection_leak(*edge, predictors)
                effect = effects[self.score.causes[cause]] * self.score.further_effects[target][cause.variable]
                chance = self.score.penalty(self.count, effect)
                penalties[cause] = chance + self._optimism(cause, target) + leaks[cause]
            doubtful = [c for c, loss in causes.items() if test_all or loss < thresholds.CLEAR_CAUSE * penalties[c]]
            without = {cause: among(frozenset(causes) - {cause}) for cause in doubtful}
            gains = {
                cause: self.gain(fit.log_prob - self.fit(target, fewer, gaps).log_prob, gaps)
                for cause, (fewer, _) in without.items()
            }
            optional = [cause for cause in doubtful if cause not in self.score.constraints.required[target]]
            weak = [cause for cause in optional if not gains[cause].exceeds(penalties[cause])]
            if not weak or (len(causes) == 1 and self._rank_dependence(target, weak[0], gaps) > penalties[weak[0]]):
                own, kept = Cause(False, target), sorted(causes)
                misfit = rounding_misfit(screen, own, kept) + selection_leak(screen, own, own, kept, predictors)
                gaps |= self._selective(target, leaking.causes(self.score.expansion) if leaking else ())
                return ParentSet(fit, frozenset(causes), gains, gaps, leaking, misfit)
            weakest = min(weak, key=lambda cause: gains[cause].nats)
            if not leaking and leaks[weakest] and gains[weakest].exceeds(penalties[weakest] - leaks[weakest]):
                leaking = form
            form, causes = without[weakest]

    def _may_extend(self, target: int) -> bool:
        """On a relation's rows, a scale is sought only where the base equation has one."""
        if self.normal or self.score.expansion.variables[target].discrete:
            return False
        if self.rows.parent is None or target in self.flexible:
            return True
        return target in self.base and bool(Form.of(self.base[target]).scale)

    def _without_causes(self, target: int) -> ParentSet:
        form, gaps = Form(()), self._selective(target, ())
        if (warp := self._warp(target, gaps, ())) and self._improves(target, gaps, Form((), warp=warp), form):
            form = Form((), warp=warp)
        return ParentSet(self.fit(target, form, gaps), frozenset(), {}, gaps)

    def _warp(self, target: int, selective: frozenset[int], columns: Sequence[Column]) -> Warp | None:
        """The one that is worth a try. On a relation's rows it is that of the base equation."""
        if self._leaks_much(selective) or self.score.expansion.variables[target].discrete:
            return None
        if self.rows.parent is not None:
            return self.base[target].warp if target in self.base else None
        return propose_warp(self.score, self.rows, target, columns)

    def _improves(self, target: int, selective: frozenset[int], new: Form, old: Form) -> bool:
        difference = self.fit(target, new, selective).log_prob - self.fit(target, old, selective).log_prob
        return self.gain(difference, selective).exceeds(self.penalty)

    def _leaks_much(self, selective: frozenset[int]) -> bool:
        """The allowance for what leaks through selective gaps holds for plain splines only."""
        lost = self.score.total(~self.score.table.usable[sorted(selective)].all(0)) if selective else 0
        return lost > thresholds.FEW_GAPS * self.score.objects

    def _rank_dependence(self, target: int, cause: Cause, selective: frozenset[int]) -> float:
        """Half the χ² of Spearman's correlation of two numbers, in nats. No misfit of an equation can hide it."""
        table, variables = self.score.table, self.score.expansion.variables
        if (
            selective
            or self.rows.parent is not None
            or any(variables[each].discrete for each in (target, cause.variable))
        ):
            return 0.0
        seen = self.rows.seen(target, [cause])
        weight = self.rows.weight * seen
        ranks = (variables[each].rank(self.rows.pick(table.filled[each])) for each in (target, cause.variable))
        one, other = (each - self.score.total(weight * each) / max(self.score.total(weight), 1e-9) for each in ranks)
        covariance = self.gain(one * other * seen)
        return (covariance.nats / max(covariance.error, 1e-9)) ** 2 / 2

    def _optimism(self, cause: Cause, target: int) -> float:
        """Features that are means of L levels in this very sample gain χ²_L / 2 on it, for each encoded output."""
        variables, objects = self.score.expansion.variables, max(self.score.objects, 1)
        outputs = min(variables[target].width, ENCODED_FEATURES) if variables[target].discrete else 1
        mean = -outputs * self.count * math.log1p(-min(variables[cause.variable].fitted_levels / objects, 0.99)) / 2
        return mean + thresholds.DECISIVE_ERRORS * math.sqrt(mean)

    def _selective(self, target: int, causes: Iterable[Cause]) -> frozenset[int]:
        return self.score.missingness.selective([target, *(each.variable for each in causes if not each.of_parent)])

    def _where_observed(self, selective: frozenset[int]) -> Rows:
        if selective not in self._observed:
            self._observed[selective] = self.rows.weighted(self.score.missingness.weight(selective))
        return self._observed[selective]

    def _stepwise(self, screen: Screen, target: int, allowed: Causes) -> Selection:
        variable = self.score.expansion.variables[target]
        floor = thresholds.INDICATOR_VARIANCE if variable.discrete else variable.resolution**2 / 12
        most = thresholds.MOST_LOGIT_COLUMNS if variable.discrete else thresholds.MOST_COLUMNS
        outputs, required = self._columns(Cause(False, target), 1), self.score.constraints.required[target] & allowed
        return screen.select(outputs, floor, allowed, required, most, self._base_columns(target))

    def _base_columns(self, target: int) -> tuple[Column, ...]:
        return Form.of(self.base[target]).columns if target in self.base else ()

    def _columns(self, cause: Cause, smoothest: int | None = None) -> list[Column]:
        """All features of a categorical variable, and so many of a number."""
        return columns_of([cause], self.score.expansion, smoothest)

    def _products(self, target: int, causes: Causes) -> list[Column]:
        """Products of the smoothest features of two causes, both the object's own or both its parent's."""
        smooth = [self._columns(c, thresholds.PRODUCT_FEATURES)[: thresholds.PRODUCT_LEVELS] for c in sorted(causes)]
        if (regime := self.score.contexts.cause) in causes and regime:
            smooth[sorted(causes).index(regime)] = [Column(False, f) for f in self.score.contexts.interacting(target)]
        return products_of(smooth)
