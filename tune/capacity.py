"""How many trials run at a time, and on what. No more start than the cluster can hold, so none waits on another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipelines.resources import cores, embedded
from pipelines.settings import Settings
from pipelines.training.placement import Node, Plan, nodes, places, plan

_COORDINATOR_BYTES = 2**20


@dataclass(frozen=True)
class Capacity:
    trials: int
    plan: Plan
    """Of one trial."""

    @property
    def resources(self) -> dict[str, float]:
        """What a trial's own actor holds. If Ray Train does the work, it holds no CPU that a worker could need."""
        if self.plan.workers > 1:
            return {"memory": _COORDINATOR_BYTES}
        return {"CPU": self.plan.cpus, "GPU": self.plan.gpus}


def capacity(settings: Settings, trials: int) -> Capacity:
    """A trial has one worker unless `run.workers` says otherwise."""
    alone = plan(settings.run.model_copy(update={"workers": settings.run.workers or 1}))
    pool = [replace(node, cpus=cores()) for node in nodes()] if embedded() else nodes()
    return share(alone, pool, min(trials, settings.tune.concurrency or trials), settings.run.threads)


def share(alone: Plan, pool: Sequence[Node], wanted: int, threads: int = 0) -> Capacity:
    """As many of the `wanted` trials as fit, each with as many threads as that leaves, up to what it takes `alone`.

    Small trials side by side finish sooner than wide ones in turn. `threads`, if given, is fixed.
    """

    def fitting(cpus: int) -> int:
        return min(wanted, places(pool, cpus, alone.gpus) // alone.workers)

    each = threads or max(cpus for cpus in range(1, alone.threads + 1) if cpus == 1 or 0 < fitting(cpus) == fitting(1))
    return Capacity(max(1, fitting(each)), replace(alone, cpus=min(each, alone.cpus), threads=each))
