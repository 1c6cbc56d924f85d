"""Gradient descent over a comm of workers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lcm.distributed import Communicator

WARM_UP, LAST_RATE = 0.03, 0.02


class Diverged(Exception):
    """The loss is no longer finite."""


@dataclass(frozen=True)
class Group:
    parameters: Sequence[Tensor]
    rate: float
    clipped: bool = False  # to a gradient norm of 1


class Descent:
    """Adam with a linear warm-up and cosine decay over `steps`. Gradients are summed over the workers."""

    def __init__(
        self, groups: Sequence[Group], steps: int, comm: Communicator, state: dict[int, dict[str, Tensor]]
    ) -> None:
        self.groups, self.steps, self.comm = groups, steps, comm
        self.parameters = [parameter.requires_grad_() for group in groups for parameter in group.parameters]
        self.optimiser = torch.optim.Adam([{"params": list(group.parameters)} for group in groups], fused=True)
        if state:
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})

    def step(self, loss: Tensor, index: int, meanwhile: Callable[[], None]) -> None:
        """`meanwhile` may be called while the gradients travel, so it must not read the parameters."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        if self.comm.size > 1:
            total = torch.cat([gradient.flatten() for gradient in gradients])
            self.comm.sum_during(total, meanwhile)
            parts = total.split([gradient.numel() for gradient in gradients])
            gradients = tuple(part.view(gradient.shape) for part, gradient in zip(parts, gradients, strict=True))
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            # The fused step reads memory in order, so a gradient must be laid out as its parameter is.
            alike = gradient.stride() == parameter.stride()
            parameter.grad = gradient if alike else torch.empty_like(parameter).copy_(gradient)
        warm = min(1.0, (index + 1) / max(WARM_UP * self.steps, 1))
        decay = LAST_RATE + (1 - LAST_RATE) * (1 + math.cos(math.pi * index / self.steps)) / 2
        for group, options in zip(self.groups, self.optimiser.param_groups, strict=True):
            options["lr"] = group.rate * warm * decay
            if group.clipped:
                torch.nn.utils.clip_grad_norm_(group.parameters, 1.0, foreach=True)
        self.optimiser.step()

    def state(self) -> dict[int, dict[str, Tensor]]:
        return self.optimiser.state_dict()["state"]
