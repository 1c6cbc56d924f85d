"""Small operations in forms that never make the host wait for a GPU."""

import torch
from torch import Tensor


def counting(length: int, like: Tensor) -> Tensor:
    """0, 1, …, with the dtype and device of `like`."""
    return torch.arange(length, dtype=like.dtype, device=like.device)


def median(values: Tensor) -> Tensor:
    """The lower median over the last axis, which is kept."""
    return values.kthvalue((values.shape[-1] + 1) // 2, keepdim=True).values


def ridge_solve(gram: Tensor, moments: Tensor, ridge: float) -> Tensor:
    """(gram + ridge·I)⁻¹ moments. There is always a solution, so the device is not asked whether it found one."""
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    return torch.linalg.solve_ex(gram + ridge * identity, moments).result


def slots_needed(present: Tensor) -> int:
    """Of `present` [S, K]: on a CPU the largest count, and at least 1. A GPU does better to work on the padding too."""
    return max([1, *present.sum(1).tolist()]) if present.is_cpu else present.shape[1]
