"""What a long job tells whoever watches it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    task: str
    done: int = 0
    total: int = 0  # 0 if unknown
    detail: str = ""


Watch = Callable[[Status], None]


def unwatched(status: Status) -> None:
    """The watcher of a job that nobody watches."""
