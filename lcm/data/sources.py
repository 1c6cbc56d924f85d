"""The interface through which training reads scenes, and a source that holds them in memory."""

from collections.abc import Iterator
from typing import Protocol

import torch

from lcm.data.scenes import Scenes
from lcm.data.splits import Part


class Source(Protocol):
    """One worker's view of a data set. The workers' views are disjoint, and together they hold every scene."""

    def batches(self, size: int, seed: int, start: int) -> Iterator[Scenes]:
        """This worker's share of endless shuffled global batches of `size` training scenes, from batch `start` on."""

    def scan(self, part: Part, size: int) -> Iterator[Scenes]:
        """This worker's scenes of `part`, once each, at most `size` at a time, in one batch or more (maybe empty).

        Workers get different numbers of batches, so no collective may be called per batch.
        """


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
