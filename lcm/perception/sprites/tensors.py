"""Small operations in forms that never make the host wait for a GPU."""

import torch
from torch import Tensor


def counting(length: int, like: Tensor) -> Tensor:
    """0, 1, …, made where `like` is."""
    return torch.arange(length, dtype=like.dtype, device=like.device)


def identity(side: int, like: Tensor) -> Tensor:
    return torch.eye(side, dtype=like.dtype, device=like.device)


def ridge_solve(gram: Tensor, moments: Tensor, ridge: float) -> Tensor:
    """With the ridge there is a solution, so the device is not asked whether it found one."""
    return torch.linalg.solve_ex(gram + ridge * identity(gram.shape[-1], gram), moments).result


def slots_needed(present: Tensor) -> int:
    """Of `present` [S, K]: on a CPU the largest count, and at least 1. A GPU does better to work on the padding too."""
    return max([1, *present.sum(1).tolist()]) if present.is_cpu else present.shape[1]


def rows_needed(present: Tensor) -> Tensor:
    """Likewise, as indexes into the flattened slots."""
    return present.flatten().nonzero()[:, 0] if present.is_cpu else torch.arange(present.numel(), device=present.device)
