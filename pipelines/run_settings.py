"""Where and how a run is carried out. None of this changes what is learnt, so it may change when a run resumes."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from lcm.section import Section

Device = Literal["auto", "cpu", "gpu"]


class RunSettings(Section):
    workers: NonNegativeInt = 0
    """Training workers. 0 means one for each GPU that is up, and otherwise one."""
    min_workers: PositiveInt = 1
    """The fewest workers with which training goes on while a cluster is short of nodes."""
    device: Device = "auto"
    """`auto` trains on GPUs if the cluster has any or can start any, and infers images on those that are up."""
    threads: NonNegativeInt = 0
    """Threads per worker. 0 shares the cores among the workers."""
    checkpoint_seconds: PositiveFloat = 30
    """Time between checkpoints, and so the most work that a failure can cost."""
    max_failures: NonNegativeInt = 10
    """Times in a row that lost workers are replaced with no new checkpoint in between."""
    wait_minutes: PositiveFloat = 30
    """How long to wait for the cluster to supply `min_workers` workers."""
