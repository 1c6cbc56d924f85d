"""What a long job tells whoever watches it."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Status:
    task: str
    done: int = 0
    total: int = 0  # 0 if unknown
    detail: str = ""
    terms: dict[str, float] = field(default_factory=dict)  # of a training step that logs


Watch = Callable[[Status], None]


def unwatched(status: Status) -> None:
    """The watcher of a job that nobody watches."""
