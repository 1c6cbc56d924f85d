"""How well labels and attributes are read, on annotations that did not train the reading.

Each is a skill score, 1 − Σ error / Σ baseline, where the baseline is the error of the best guess without the image.
Terms have the shape [2, S, N]: the error and the baseline, by scene, for N labels or attributes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute

LEAST_SKILL = 0.5  # Below it a reading is more guess than sight, and its edges would describe the guess.
STANDARD_ERRORS = 2  # By which the skill must also exceed 0, so that a few annotations cannot pass by luck.
LABEL_PRIOR = 3.0  # Objects' worth of the skill over all labels in that of each, so that rare ones follow the rest.


def clusters(scenes: Scenes) -> Tensor:
    """[S]: the index of each scene's group, or one of its own. Clusters are independent of each other."""
    group = scenes.identity if scenes.group is None else torch.where(scenes.group < 0, scenes.identity, scenes.group)
    return group.unique(return_inverse=True)[1]


def attribute_terms(read: Tensor, true: Tensor, attributes: Sequence[Attribute]) -> Tensor:
    """[2, rows, D], from values [rows, D] where `true` is NaN if unknown.

    For a number the skill is R². For a category it is Goodman and Kruskal's λ, whose baseline is the commonest value.
    """
    terms = true.new_zeros(2, *true.shape)
    for index, attribute in enumerate(attributes):
        known = true[:, index].isfinite()
        if len(values := true[known, index]):
            guess = values.mode().values if attribute.categories else values.mean()
            misses = torch.stack([read[known, index] - values, guess - values])
            terms[:, known, index] = (misses != 0).to(terms) if attribute.categories else (misses / _unit(values)) ** 2
    return terms


def label_terms(read: Tensor, listed: Tensor) -> Tensor:
    """From the counts [S, L] of each label, found and listed, since a bag does not say which object is which.

    With c a label's count, n their sum and p its overall share, the error is that of c − n·p and the baseline its
    binomial variance. If objects are misread independently, the skill is the R² of each object's indicator.
    """
    shares = listed.sum(0) / listed.sum().clamp_min(1)
    found, true = (counts - counts.sum(1, keepdim=True) * shares for counts in (read, listed))
    terms = torch.stack([(found - true) ** 2, listed.sum(1, keepdim=True) * shares * (1 - shares)])
    prior = LABEL_PRIOR * terms.sum(2, keepdim=True) / terms[1].sum().clamp_min(1)
    return terms + prior


def skill(terms: Tensor, cluster: Tensor) -> Tensor:
    """[2, N]: the skill and its cluster-robust standard error, by the delta method. NaN where nothing varies."""
    names, cluster = cluster.unique(return_inverse=True)
    errors, baselines = terms.new_zeros(2, len(names), terms.shape[2]).index_add(1, cluster, terms)
    total, used = baselines.sum(0), (errors + baselines > 0).sum(0)
    ratio = torch.where(total > 0, errors.sum(0) / total, torch.nan)
    variance = (errors - ratio * baselines).square().sum(0) * used / (used - 1).clamp_min(1)
    return torch.stack([1 - ratio, variance.sqrt() / total])


def unread(scores: Tensor) -> Tensor:
    """[N] bool, from the result of `skill`: false where there is no score."""
    return (scores[0] < LEAST_SKILL) | (scores[0] < STANDARD_ERRORS * scores[1])


def _unit(values: Tensor) -> Tensor:
    """The range, in which squares neither overflow nor vanish. A constant has none, and so no terms."""
    return torch.where(values.max() > values.min(), values.max() - values.min(), torch.inf)
