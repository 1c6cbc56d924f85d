"""The interface through which training reads scenes, and sources that hold them in memory."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import count
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from lcm.data.scenes import Scenes
from lcm.data.splits import PARTS, Part, Places, Split, share_of


class Source(Protocol):
    """One worker's view of a data set. The workers' views are disjoint, and together they hold every scene."""

    def batches(self, size: int, seed: int, start: int) -> Iterator[Scenes]:
        """This worker's share of endless shuffled global batches of `size` training scenes, from batch `start` on."""

    def scan(self, part: Part, size: int) -> Iterator[Scenes]:
        """This worker's scenes of `part`, once each, at most `size` at a time, in one batch or more (maybe empty).

        Workers get different numbers of batches, so no collective may be called per batch.
        """


class SplitSource:
    """Scenes in the parts that `Split.of(places)` gives them, of which `take` fetches any rows.

    Global batch n depends on the seed and n alone. It is the workers' shares, joined in rank order.
    """

    def __init__(
        self, places: Places, take: Callable[[NDArray[np.int64]], Scenes], rank: int = 0, workers: int = 1
    ) -> None:
        self._take, self._rank, self._workers = take, rank, workers
        self._by_identity = np.argsort(places.identity, kind="stable")  # So the stored order does not matter.
        self._parts = Split.of(places).parts(places)[self._by_identity]

    def batches(self, size: int, seed: int, start: int) -> Iterator[Scenes]:
        rows = self.rows("train")
        share = share_of(size, self._rank, self._workers)

        @lru_cache(maxsize=2)
        def shuffled(epoch: int) -> NDArray[np.int64]:
            return np.random.default_rng([seed, epoch]).permutation(rows)

        for number in count(start):
            position, stop = number * size + share.start, number * size + share.stop
            taken = [rows[:0]]
            while position < stop and len(rows):
                epoch, offset = divmod(position, len(rows))
                taken.append(shuffled(epoch)[offset : offset + stop - position])
                position += len(taken[-1])
            yield self._take(np.concatenate(taken))

    def scan(self, part: Part, size: int) -> Iterator[Scenes]:
        rows = self.rows(part)[self._rank :: self._workers]
        for first in range(0, max(len(rows), 1), size):
            yield self._take(rows[first : first + size])

    def rows(self, part: Part) -> NDArray[np.int64]:
        return self._by_identity[self._parts == PARTS.index(part)]


class MemorySource:
    """One worker's share of `scenes`. The last `held_out` of them serve as every part but `train`."""

    def __init__(self, scenes: Scenes, held_out: int = 0, rank: int = 0, workers: int = 1) -> None:
        self.train, self.rest = scenes[: len(scenes) - held_out], scenes[len(scenes) - held_out :]
        self.rank, self.workers = rank, workers

    def batches(self, size: int, seed: int, start: int) -> Iterator[Scenes]:
        per_epoch = max(len(self.train) // size, 1)
        epoch, first = divmod(start, per_epoch)
        while True:
            order = torch.randperm(len(self.train), generator=torch.Generator().manual_seed(seed * 1_000_003 + epoch))
            for rows in order.split(size)[first:per_epoch]:
                yield self.train[rows[rows % self.workers == self.rank]]
            epoch, first = epoch + 1, 0

    def scan(self, part: Part, size: int) -> Iterator[Scenes]:
        share = (self.train if part == "train" else self.rest)[self.rank :: self.workers]
        return (share[first : first + size] for first in range(0, max(len(share), 1), size))
