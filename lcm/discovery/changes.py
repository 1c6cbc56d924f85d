"""Which mechanisms differ between regimes: tests of invariance, as in ICP (Peters, Bühlmann and Meinshausen, 2016).

Under an invariant mechanism, the quantile of the noise is uniform and independent of the causes in every regime. Two
regimes are compared by the first components of Neyman's smooth test, for location and spread, and by the quantile's
covariance with the rank of each cause, for slopes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.em import EMState
from lcm.discovery.score import CrossValidatedScore
from lcm.graph import Graph, MechanismChange
from lcm.scm.equation import Equation, observed
from lcm.scm.likelihood import Structure
from lcm.scm.sampling import Links, abduct


def find_changes(graph: Graph, structure: Structure, score: CrossValidatedScore) -> list[MechanismChange]:
    """An attribute's usual mechanism is that of the large regime with which most objects agree.

    A regime also counts if most of its values of the attribute are intervened.
    """
    if score.contexts.cause is None or graph.withheld:
        return []
    table, variable = score.table, score.contexts.cause.variable
    mass, names = score.expansion.variables[variable].mass, [None, *graph.regimes]
    relation, pair = (EMState.of(score, structure).posterior > 0.5).nonzero(as_tuple=True)
    links = Links(table.pairs.subject[pair], relation, table.pairs.object[pair])
    references = mass.argsort(descending=True, stable=True)[: thresholds.REFERENCE_REGIMES].tolist()
    tables = (table.with_variable(variable, torch.full_like(table.coded[0], each)) for each in references)
    quantiles = torch.stack([abduct(structure, each, links) for each in tables])
    changes = []
    for equation in structure.base:
        seen, natural = _sums(score, torch.stack([table.seen[equation.target], table.natural[equation.target]]))
        declared, differs = 2 * natural < seen, _differs(score, equation, quantiles[:, equation.target], references)
        agreeing = (~differs).double() @ natural * (~declared & (natural > 0))[references]
        changed = declared | (differs[agreeing.argmax()] & (agreeing.max() > 0))
        if regimes := [names[each] for each in changed.nonzero()[:, 0].tolist()]:
            changes.append(MechanismChange(attribute=graph.attributes[equation.target], regimes=regimes))
    return changes


def _differs(score: CrossValidatedScore, equation: Equation, quantiles: Tensor, references: Sequence[int]) -> Tensor:
    """[references, regimes] bool, from the `quantiles` [references, N] under each reference's mechanism."""
    table, expansion, target = score.table, score.expansion, equation.target
    causes = equation.mechanism.causes(expansion)
    rows = observed(table, target, causes, None, None) & table.natural[target]
    read = sorted(each.variable for each in causes - {score.contexts.cause})
    ranks = [(expansion.variables[each].rank(table.filled[each]) - 0.5) * 12**0.5 for each in read]
    counts, found = _sums(score, rows[None])[0], []
    for reference, location in zip(references, (quantiles.double() - 0.5) * 12**0.5, strict=True):
        spread = [] if equation.discrete else [(location**2 - 1) * 1.25**0.5]
        components = torch.stack([location, *spread, *(location * rank for rank in ranks)]) * rows
        means, squares = (_sums(score, each) / counts.clamp_min(1) for each in (components, components**2))
        errors = squares.clamp_min(1) / counts  # The mean square is 1 under invariance, or less for a category.
        gains = (means - means[:, reference, None]) ** 2 / (errors + errors[:, reference, None]) / 2
        misfit = thresholds.LEAST_CHANGE / (1 / counts + 1 / counts[reference])
        found.append(gains.amax(0) > misfit.clamp_min(score.threshold * max(score.further_effects[target])))
    return torch.stack(found)


def _sums(score: CrossValidatedScore, values: Tensor) -> Tensor:
    """[rows, regimes] float64, from `values` [rows, N]."""
    regime = score.expansion.named
    sums = values.new_zeros(len(values), len(score.expansion.variables[regime].knots), dtype=torch.float64)
    return score.comm.sum(sums.index_add(1, score.table.filled[regime].long(), values.double()))
