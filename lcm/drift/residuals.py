"""What a model leaves unexplained of each object, and what that is compared with.

While a mechanism holds, its noise's quantile is uniform and independent of all that the attribute does not cause.
Legendre polynomials of the quantile are the scores of Neyman's smooth test. Their products with features of other
variables show a new cause that keeps the marginal distribution.

Axes: N objects in the data's order, M mechanisms, W covariates, C features of the context.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata

from lcm.data.scenes import Scenes
from lcm.drift import thresholds
from lcm.inference import batch_size
from lcm.model import Model
from lcm.scm.model import links_of
from lcm.scm.sampling import abduct

Numbers = NDArray[np.float64]
Indexes = NDArray[np.int64]


@dataclass(frozen=True)
class Residuals:
    mechanisms: list[str]  # [M]: the attributes that have an equation, and then the predicates
    scores: Numbers  # [N, M, SCORES], of variance about 1; NaN where the mechanism cannot be applied
    covariates: Numbers  # [N, W], of variance about 1; the first is the constant
    tested: NDArray[np.bool_]  # [M, W]: the covariates that each mechanism's scores are multiplied with
    context: Numbers  # [N, C]: the label, the number of objects, and the scene attributes that are causes
    batch: Indexes  # [N]
    scene: Indexes  # [N], ascending
    group: Indexes  # [N]: the declared group, or else one for each scene


def predicate_mechanism(predicate: str) -> str:
    """The name of a predicate among the mechanisms."""
    return f"relation {predicate}"


@torch.no_grad()
def residuals_of(model: Model, batches: Sequence[Scenes]) -> Residuals:
    """From objects on the axes of `model.found`.

    A scene is left out if a scene attribute that is a cause lies outside its training range, since the model would
    extrapolate.
    """
    graph, expansion = model.graph, model.g_z.expansion
    causes = {edge.cause for edge in graph.edges if edge.scope == "scene"}
    acting = [at for at, name in enumerate(graph.scene_attributes, expansion.attributes) if name in causes]
    scenes = Scenes.concatenate(batches)
    batch = np.repeat(np.arange(len(batches)), [len(each) for each in batches])
    outside = scenes.present.nonzero()[:, 0][_outside(model, scenes)[acting].any(0)]
    kept = (scenes.count > 0).index_fill(0, outside, False)
    scenes, batch = scenes[kept], batch[kept.numpy()]
    scene, group = scenes.present.nonzero()[:, 0].numpy(), scenes.places.group

    size = batch_size(model.found)
    parts = [_explained(model, scenes[first : first + size]) for first in range(0, max(len(scenes), 1), size)]
    quantiles, related = (np.concatenate(each) for each in zip(*parts, strict=True))
    effects = [graph.attributes[equation.target] for equation in model.g_z.structure.base]
    scores = np.full((len(scene), len(effects) + related.shape[1], thresholds.SCORES), np.nan)
    scores[:, : len(effects)] = _legendre(quantiles, thresholds.SCORES)
    scores[:, len(effects) :, 0] = 2 * related  # A probability has a standard deviation of 1/2 at most.

    columns = list(zip(expansion.encode(scenes).numpy(), (each.discrete for each in expansion.variables), strict=True))
    own = [_features(*column, thresholds.COVARIATE_DEGREE) for column in columns]
    blocks = [np.ones((len(scene), 1)), *own, _of_the_others(scores[:, : len(effects), 0], scene)]
    owner = np.repeat(np.arange(-1, len(own) + 1), [block.shape[1] for block in blocks])
    network, tested = graph.to_networkx(), np.tile(owner < 0, (scores.shape[1], 1))
    for row, name in zip(tested, effects, strict=False):
        row[:] = ~np.isin(owner, [graph.attributes.index(each) for each in {name} | nx.descendants(network, name)])

    context = [(scenes.count.double().numpy()[scene], False), *(columns[at] for at in [expansion.label, *acting])]
    return Residuals(
        mechanisms=[*effects, *map(predicate_mechanism, graph.predicates)],
        scores=scores,
        covariates=np.hstack(blocks),
        tested=tested,
        context=np.nan_to_num(np.hstack([_features(*column, thresholds.CONTEXT_DEGREE) for column in context])),
        batch=batch[scene],
        scene=scene,
        group=np.where(group[scene] < 0, -1 - scene, group[scene]),
    )


def _explained(model: Model, scenes: Scenes) -> tuple[Numbers, Numbers]:
    """Each noise's quantile under the asserted relations [N, equations], and each predicate's probability [N, R]."""
    g_z, outside = model.g_z, _outside(model, scenes)
    table, inference = g_z.table(scenes), g_z.explain(scenes)
    quantiles = abduct(g_z.structure, table, links_of(table, inference.triples))
    for each in g_z.structure.base:
        unknown = each.log_prob(table).isnan() | outside[each.reads(g_z.expansion)].any(0)
        quantiles[each.target, unknown] = torch.nan
    related = inference.probabilities.sum(2)[scenes.present]
    for at, relation in enumerate(g_z.structure.relations):  # A gap moves the probability towards its prior.
        related[~table.usable[[each.target for each in relation.equations]].all(0), at] = torch.nan
    return quantiles[[each.target for each in g_z.structure.base]].T.double().numpy(), related.double().numpy()


def _outside(model: Model, scenes: Scenes) -> torch.Tensor:
    """[V, N] bool: values beyond the range that the model was trained on."""
    whole = torch.tensor([0.0, 1.0], dtype=torch.float64)
    low, high = torch.stack([each.draw(whole) for each in model.g_z.expansion.variables]).T[..., None]
    return (model.g_z.expansion.raw(scenes) - (low + high) / 2).abs() > (0.5 + thresholds.RANGE_MARGIN) * (high - low)


def _legendre(quantiles: Numbers, degree: int) -> Numbers:
    """[..., degree]: orthonormal on uniform quantiles, without the constant."""
    polynomials = np.polynomial.legendre.legvander(2 * quantiles - 1, degree) * np.sqrt(2 * np.arange(degree + 1) + 1)
    return np.asarray(polynomials[..., 1:], np.float64)


def _features(values: Numbers, discrete: bool, degree: int) -> Numbers:
    """[N, features]: standardised indicators of levels, or polynomials of the rank; NaN where the value is."""
    seen = np.isfinite(values)
    levels, counts = np.unique(values[seen], return_counts=True)
    if not discrete and len(levels) > thresholds.FEW_VALUES:
        return _legendre((rankdata(values, nan_policy="omit") - 0.5) / seen.sum(), degree)
    common = np.argsort(-counts, kind="stable")[: thresholds.MOST_LEVELS * (len(levels) > 1)]
    share = counts[common] / seen.sum()
    return np.where(seen[:, None], ((values[:, None] == levels[common]) - share) / np.sqrt(share * (1 - share)), np.nan)


def _of_the_others(scores: Numbers, scene: Indexes) -> Numbers:
    """[N, equations]: the standardised sum over the scene's other objects, which a new relation correlates with."""
    scores, others = np.nan_to_num(scores), np.bincount(scene)[scene, None] - 1
    totals = np.zeros((len(np.bincount(scene)), scores.shape[1]))
    np.add.at(totals, scene, scores)
    return np.where(others > 0, (totals[scene] - scores) / np.sqrt(others.clip(1)), np.nan)
