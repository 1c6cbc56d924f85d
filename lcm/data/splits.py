"""Which part a scene belongs to.

A hash of its group decides, or of its key if it has none, so no scene changes its part when shards are added. Only
where groups are too few for the hash to fill every part are some of them moved.
"""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Part = Literal["train", "validation", "selection", "publication"]
"""Disjoint parts of a data set. Training and the graph search read `train`, a run's metrics come from `validation`,
sweeps choose on `selection`, and retraining decides on `publication`."""
PARTS: tuple[Part, ...] = ("validation", "selection", "publication", "train")
_TRAIN = PARTS.index("train")
_SHARES = 20  # Each held-out part takes one, and training the rest.
_MOST_HELD_OUT = 0.3  # Twice the usual share, so that ten equal groups fill every part.


class Places(NamedTuple):
    """The columns of `Scenes` that decide a scene's part, each [S]."""

    identity: NDArray[np.int64]
    group: NDArray[np.int64]
    time: NDArray[np.float64]
    position: NDArray[np.int64]

    @property
    def order(self) -> NDArray[np.float64]:
        """[S]: what orders a group's scenes."""
        return np.where(np.isnan(self.time), self.position, self.time)

    def take(self, rows: NDArray[np.int64] | NDArray[np.bool_]) -> Self:
        return type(self)._make(column[rows] for column in self)

    @classmethod
    def concatenate(cls, many: Iterable["Places"]) -> Self:
        empty = [np.empty(0, kind) for kind in (np.int64, np.int64, np.float64, np.int64)]
        return cls._make(map(np.concatenate, zip(empty, *many, strict=True)))


class Move(NamedTuple):
    """The scenes of `group` go to `part`: all of them, or those from `start` on in `Places.order`."""

    group: int
    part: Part
    start: float | None = None


class Split(BaseModel):
    """The rule for one data set. Without `grouped`, the key alone decides. A later move overrides an earlier one."""

    model_config = ConfigDict(frozen=True)

    grouped: bool = False
    moves: tuple[Move, ...] = ()

    def parts(self, places: Places) -> NDArray[np.int64]:
        """[S]: indexes into `PARTS`."""
        parts = _hashed(np.where(self.grouped & (places.group >= 0), places.group, places.identity))
        for group, part, start in self.moves:
            parts[(places.group == group) & (start is None or places.order >= start)] = PARTS.index(part)
        return parts

    def rows(self, part: Part, places: Places) -> NDArray[np.int64]:
        return np.flatnonzero(self.parts(places) == PARTS.index(part))

    def counts(self, places: Places) -> NDArray[np.int64]:
        """The number of scenes in each of `PARTS`."""
        return np.bincount(self.parts(places), minlength=len(PARTS))

    @classmethod
    def of(cls, places: Places, others: NDArray[np.int64] | int = 0) -> Self:
        """The split of these scenes, and of `others`: the `counts` of any further scenes that have no group.

        Held-out groups return to training, the largest first, while over 30% of the scenes are held out. An empty
        part then takes the smallest group that can be spared within that share. Parts that are still empty take
        runs from the end of one group: a held-out one, or if there is none, as with a single series, the largest.
        """
        groups, sizes = np.unique(places.group[places.group >= 0], return_counts=True)
        if not len(groups):
            return cls()
        ungrouped = cls().counts(places.take(places.group < 0)) + others
        parts, room = _hashed(groups), _MOST_HELD_OUT * (ungrouped.sum() + sizes.sum())

        def counts() -> NDArray[np.float64]:
            return ungrouped + np.bincount(parts, sizes, len(PARTS))

        while counts()[:_TRAIN].sum() > room and (parts != _TRAIN).any():
            parts[np.argmax(sizes * (parts != _TRAIN))] = _TRAIN
        for part in np.flatnonzero(counts()[:_TRAIN] == 0):
            fits = np.where(parts == _TRAIN, counts()[:_TRAIN].sum() + sizes <= room, sizes < counts()[parts])
            if len(fitting := np.flatnonzero(fits)):
                parts[fitting[sizes[fitting].argmin()]] = part
        moves = [Move(int(groups[at]), PARTS[parts[at]]) for at in np.flatnonzero(parts != _hashed(groups))]

        empty = [PARTS[part] for part in np.flatnonzero(counts()[:_TRAIN] == 0)]
        cut = np.lexsort((sizes, parts != _TRAIN))[-1]
        order = np.sort(places.order[places.group == groups[cut]])
        if run := len(order) // (_SHARES if parts[cut] == _TRAIN else len(empty) + 1):
            moves += [Move(int(groups[cut]), part, order[(at - len(empty)) * run]) for at, part in enumerate(empty)]
        return cls(grouped=True, moves=tuple(moves))


def identities(keys: Iterable[str]) -> NDArray[np.int64]:
    """[S]: a non-negative hash of each key."""
    digests = b"".join(blake2b(key.encode(), digest_size=8).digest() for key in keys)
    return (np.frombuffer(digests, "<u8") >> np.uint64(1)).astype(np.int64)


def group_identities(names: Iterable[str | None]) -> NDArray[np.int64]:
    """[S]: the same hash of each group's name, and −1 for None."""
    listed = list(names)
    distinct = list(set(listed).difference([None]))
    hashes = dict(zip(distinct, identities(map(str, distinct)).tolist(), strict=True))
    return np.array([hashes.get(name, -1) for name in listed], np.int64)


def rows_of(part: Part, identity: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows of `part` among scenes that have no group."""
    return np.flatnonzero(_hashed(identity) == PARTS.index(part))


def share_of(total: int, rank: int, workers: int) -> range:
    """One worker's run of `total` things. The runs differ in length by one at most."""
    return range(total * rank // workers, total * (rank + 1) // workers)


def _hashed(identity: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.minimum(identity % _SHARES, _TRAIN)
