"""What a sweep minimises. It reads the `selection` scenes, no truth, and no weight of the loss."""

import math
from collections.abc import Mapping

RECOMPOSITION_WEIGHT = 0.1
"""Halving the error of re-encoding recomposed scenes is worth as much as 7% less image error."""

Assessment = Mapping[str, float]
"""The result of `Trainer.assess`."""


def objective(searched: Assessment, final: Assessment, *, images: bool, one_encoder: bool) -> float:
    """From a trial's assessments when its graph search ended and when it ended itself; NaN if it has diverged.

    From attributes, this is the final negative log-likelihood per object. From pixels it is

        log(mse) + 0.1 · log(recomposition) + nll when the search ended

    Likelihoods are comparable only under one encoder. Until the search ends, trials that share their perception
    stage have one; where they do not share it, the last term is dropped.
    """
    if not images:
        value = final["nll"]
    else:
        value = _log(final["mse"]) + RECOMPOSITION_WEIGHT * _log(final["recomposition"])
        value += searched["nll"] if one_encoder else 0
    return value if math.isfinite(value) else math.nan


def _log(error: float) -> float:
    return math.log(error + 1e-12)
