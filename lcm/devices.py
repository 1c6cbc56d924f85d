"""Handing values to a GPU. A plain copy, `new_tensor` or a list as an index first waits for all the work queued."""

from collections.abc import Sequence

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, by way of pinned memory, so that the copy is queued."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    """`like.new_tensor(values)`, likewise."""
    return like.new_tensor(values) if like.is_cpu else upload(torch.tensor(values, dtype=like.dtype), like.device)
