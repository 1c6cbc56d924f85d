"""Which part a scene belongs to. The key alone decides, so no scene changes its part when shards are added."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Part = Literal["train", "validation", "selection", "publication"]
"""Disjoint parts of a data set. Training and the graph search read `train`, a run's metrics come from `validation`,
sweeps choose on `selection`, and retraining decides on `publication`."""
PARTS: tuple[Part, ...] = ("validation", "selection", "publication", "train")
_SHARES = 20


def identities(keys: Iterable[str]) -> NDArray[np.int64]:
    digests = b"".join(blake2b(key.encode(), digest_size=8).digest() for key in keys)
    return (np.frombuffer(digests, "<u8") >> np.uint64(1)).astype(np.int64)


def rows_of(part: Part, identity: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each held-out part takes one share in twenty, and training the rest."""
    return np.flatnonzero(np.minimum(identity % _SHARES, len(PARTS) - 1) == PARTS.index(part))


def share_of(total: int, rank: int, workers: int) -> range:
    """One worker's run of `total` things. The runs differ in length by one at most."""
    return range(total * rank // workers, total * (rank + 1) // workers)
