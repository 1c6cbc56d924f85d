"""What can be wrong with a shard or one of its scenes."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

from lcm.errors import InputError


class Damage(Exception):
    """A cause alone. The caller, who knows the shard and the key, makes a `Problem` of it."""


class Problem(BaseModel):
    """Without a key, the whole shard is unusable. Nobody knows how many scenes that costs, so it is never skipped."""

    model_config = ConfigDict(frozen=True)

    shard: str
    key: str | None
    cause: str

    def __str__(self) -> str:
        return f"{self.shard}: {self.cause}" if self.key is None else f"{self.shard}, scene {self.key!r}: {self.cause}"


class Allowance:
    """Collects bad scenes, and stops the job at the first that is one too many."""

    def __init__(self, allowed: int) -> None:
        self._allowed = allowed
        self._skipped: list[Problem] = []

    def spend(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            if problem.key is None:
                raise InputError(str(problem))
            if len(self._skipped) == self._allowed:
                raise InputError(f"{problem} (data.skip_bad allows {self._allowed} bad scenes; `lcm check` lists all)")
            self._skipped.append(problem)

    @property
    def skipped(self) -> tuple[Problem, ...]:
        return tuple(sorted(self._skipped, key=str))
