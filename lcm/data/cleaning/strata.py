"""Scenes that were recorded under the same conditions. What differs between such strata is no dirt."""

import numpy as np
from numpy.typing import NDArray

from lcm.data.cleaning.thresholds import FEWEST_IN_STRATUM
from lcm.data.scenes import Scenes


def find_strata(scenes: Scenes) -> NDArray[np.int64]:
    """[S], from 0: by regime and by the attributes intervened on. A rare combination joins the rest of its regime."""
    keys = [] if scenes.regime is None else [scenes.regime.numpy()]
    if scenes.intervened is not None:
        keys.append(np.unique(np.packbits(scenes.intervened.any(1).numpy(), axis=1), axis=0, return_inverse=True)[1])
    strata = np.zeros(len(scenes), np.int64)
    for key in keys:
        _, finer, sizes = np.unique(strata * (np.ptp(key) + 1) + key.ravel(), return_inverse=True, return_counts=True)
        strata = np.unique(np.where(sizes[finer] < FEWEST_IN_STRATUM, -1 - strata, finer), return_inverse=True)[1]
    return strata
