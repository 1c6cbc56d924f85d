"""The regime in which a sequence of batches ends, by binary segmentation (Scott and Knott, 1974)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lcm.data.scenes import Scenes
from lcm.drift import thresholds
from lcm.drift.residuals import Residuals, residuals_of
from lcm.drift.two_sample import differences
from lcm.model import Model


class LastRegime(NamedTuple):
    batches: list[int]
    """Those whose mechanisms are the last one's."""
    changed: list[str]
    """The mechanisms in which the first batch differs from them, the plainest first."""


def last_regime(model: Model, batches: Sequence[Scenes]) -> LastRegime:
    """From objects on the axes of `model.found`, in the order of time. A regime may come back after another."""
    if not model.g_z.structure.base:
        return LastRegime(list(range(len(batches))), [])
    residuals = residuals_of(model, batches)
    *earlier, last = _segments(residuals, range(len(batches)))
    changes = [_between(residuals, segment, last, thresholds.LEVEL) for segment in earlier]
    alike = [batch for segment, change in zip(earlier, changes, strict=True) if not change for batch in segment]
    first = changes[0] if changes else {}
    return LastRegime([*alike, *last], sorted(first, key=lambda name: -first[name]))


def _segments(residuals: Residuals, span: range) -> list[range]:
    """What precedes a cut is compared with all that follows, and with the batches up to the next cut alone."""
    stride = max(math.ceil((len(span) - 1) / thresholds.MOST_CUTS), 1)
    windows = sorted(
        {(cut, min(end, len(span))) for cut in range(1, len(span), stride) for end in (cut + stride, len(span))}
    )
    strongest, best = 0.0, 0
    for cut, end in windows:
        found = _between(residuals, span[:cut], span[cut:end], thresholds.LEVEL / len(windows))
        strongest, best = max((strongest, best), (max(found.values(), default=0.0), cut))
    return [*_segments(residuals, span[:best]), *_segments(residuals, span[best:])] if strongest else [span]


def _between(residuals: Residuals, before: range, after: range, level: float) -> dict[str, float]:
    return differences(residuals, np.isin(residuals.batch, before), np.isin(residuals.batch, after), level)
