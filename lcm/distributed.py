"""The collectives through which workers share statistics. Every worker must make the same calls in the same order."""

from collections.abc import Callable
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor


class Communicator(Protocol):
    rank: int
    size: int

    def sum(self, share: Tensor) -> Tensor:
        """The sum over workers. Its gradient reaches this worker's share only.

        A loss that depends on the parameters only through such sums has the same value on every worker, and its
        gradients, summed over workers, are exactly those of one worker that holds the whole batch.
        """

    def sum_during(self, share: Tensor, work: Callable[[], None]) -> None:
        """Replace `share`, which has no gradient, by the sum over workers, and do `work` while it travels."""

    def gather(self, rows: Tensor) -> Tensor:
        """The rows of all workers, in rank order and without gradient. Workers may give different numbers of rows."""

    def broadcast(self, value: Tensor) -> Tensor:
        """Rank 0's value, so that rounding or clocks cannot lead workers to different decisions."""


class SingleProcess:
    """One worker alone."""

    rank = 0
    size = 1

    def sum(self, share: Tensor) -> Tensor:
        return share

    def sum_during(self, share: Tensor, work: Callable[[], None]) -> None:
        work()

    def gather(self, rows: Tensor) -> Tensor:
        return rows.detach()

    def broadcast(self, value: Tensor) -> Tensor:
        return value


class ProcessGroup:
    """The workers of torch's default process group. `device` is where its backend wants tensors."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()

    def sum(self, share: Tensor) -> Tensor:
        total = self._copy(share)
        dist.all_reduce(total)
        total = total.to(share.device)
        return total + (share - share.detach()) if share.requires_grad else total

    def sum_during(self, share: Tensor, work: Callable[[], None]) -> None:
        travelling = dist.all_reduce(share, async_op=True)
        work()
        travelling.wait()

    def gather(self, rows: Tensor) -> Tensor:
        counts = self.sum(torch.eye(self.size, dtype=torch.int64)[self.rank] * len(rows)).tolist()
        padded = rows.new_zeros((max(counts), *rows.shape[1:]), device=self.device)
        padded[: len(rows)] = rows.detach()
        shares = [torch.empty_like(padded) for _ in counts]
        dist.all_gather(shares, padded)
        return torch.cat([share[:count] for share, count in zip(shares, counts, strict=True)]).to(rows.device)

    def broadcast(self, value: Tensor) -> Tensor:
        first = self._copy(value)
        dist.broadcast(first, src=0)
        return first.to(value.device)

    def _copy(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.device, copy=True, memory_format=torch.contiguous_format)


def mean(comm: Communicator, total: Tensor, count: Tensor | int) -> Tensor:
    """The mean over all workers' rows, from this worker's `total` and its `count` of rows; 0 with no rows."""
    sums = comm.sum(torch.stack([total, torch.zeros_like(total) + count]))
    return sums[0] / sums[1].clamp_min(1)
