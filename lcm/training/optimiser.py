"""One step of gradient descent, over all workers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lcm.distributed import Communicator

WARM_UP = 0.03  # The share of a stage over which the rate rises, while Adam's moments are unreliable.
LAST_RATE = 0.02  # The share of its peak at which the rate ends.


@dataclass(frozen=True)
class Group:
    parameters: Sequence[Tensor]
    rate: float
    clipped: bool = False  # to a gradient norm of 1


class Optimiser:
    """Adam with a linear warm-up and cosine decay over `steps`, of which `done` were taken before `state` was saved."""

    def __init__(
        self, groups: Sequence[Group], steps: int, comm: Communicator, state: dict[int, dict[str, Tensor]], done: int
    ) -> None:
        def factor(index: int) -> float:
            decay = (1 + math.cos(math.pi * (done + index) / max(steps, 1))) / 2
            return min(1.0, (done + index + 1) / max(WARM_UP * steps, 1)) * (LAST_RATE + (1 - LAST_RATE) * decay)

        self.groups, self.comm = groups, comm
        self.parameters = [parameter.requires_grad_() for group in groups for parameter in group.parameters]
        self.adam = torch.optim.Adam(
            [{"params": list(each.parameters), "lr": each.rate} for each in groups], fused=True
        )
        if state:
            self.adam.load_state_dict(self.adam.state_dict() | {"state": state})
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.adam, factor)

    def step(self, loss: Tensor, meanwhile: Callable[[], None]) -> None:
        """Gradients are summed over workers. `meanwhile` may be called as they travel, and must read no parameter."""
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
        for group in (each for each in self.groups if each.clipped):
            torch.nn.utils.clip_grad_norm_(group.parameters, 1.0, foreach=True)
        self.adam.step()
        self.schedule.step()

    def state(self) -> dict[int, dict[str, Tensor]]:
        return self.adam.state_dict()["state"]
