"""The steps of a stage that trains by gradient descent."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lcm.discovery.learner import Step
from lcm.scm.objective import total_loss
from lcm.training.context import Context
from lcm.training.optimiser import Group, Optimiser
from lcm.training.prefetcher import Prefetcher
from lcm.training.threads import Throttle

LOG_EVERY = 10  # Steps. Each look at the loss makes the host wait for a GPU.


class Diverged(Exception):
    """The loss is no longer finite."""


def descend(
    context: Context,
    groups: list[Group],
    steps: int,
    terms_of: Callable[[int], dict[str, Tensor]],
    prefetcher: Prefetcher | None = None,
    *,
    shares: bool = False,
    updates: int = 1,
) -> Iterator[Step]:
    """Minimise the weighted terms of each update, and follow the Lagrangian schedule if `h` is among them.

    With `shares`, the terms are this worker's parts of the global ones, so that workers meet only once in an update.
    A step has so many `updates`. The `prefetcher` works while gradients travel.
    """
    state, recipe, comm, model = context.state, context.recipe, context.comm, context.model
    optimiser = Optimiser(groups, steps * updates, comm, state.optimiser, state.stage_step * updates)
    throttle = Throttle(torch.get_num_threads() if model.device.type == "cpu" else 1)
    while state.stage_step < steps:
        throttle.step()
        for update in range(state.stage_step * updates, (state.stage_step + 1) * updates):
            terms = terms_of(update)
            loss = total_loss(terms, recipe.objective)
            optimiser.step(loss, meanwhile=prefetcher.prepare if prefetcher else lambda: None)
        state.stage_step, state.optimiser = state.stage_step + 1, optimiser.state()
        if "h" in terms and state.stage_step % recipe.lagrangian.interval == 0:
            h = comm.sum(terms["h"].detach()) if shares else terms["h"]
            state.multipliers = state.multipliers.updated(h, recipe.lagrangian)
        logged = {}
        if state.stage_step % LOG_EVERY == 0 or state.stage_step in (1, steps):
            values = torch.stack([loss, *terms.values()]).detach()
            logged = dict(zip(("loss", *terms), (comm.sum(values) if shares else values).tolist(), strict=True))
            logged |= vars(state.multipliers.read()) if "h" in terms else {}
            if not math.isfinite(logged["loss"]):
                raise Diverged(f"the loss is not finite at step {state.step + 1}")
        yield Step(state.stage_step, steps, logged, prefetcher.waited if prefetcher else 0.0)
