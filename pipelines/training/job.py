"""What a worker is asked to do."""

from dataclasses import dataclass

from lcm.data.schema import Schema
from pipelines.settings import Settings


@dataclass(frozen=True)
class Job:
    settings: Settings
    schema: Schema
    out: str  # the URL of a run folder that has been claimed
    start: bytes | None = None  # a model to start from
    perception: bytes | None = None  # a model whose perception stage is finished
    until: str | None = None  # the stage after which to stop
    owner: str | None = None  # the claim under which to write; by default, whichever is there at the start
