"""Why a candidate was published or rejected: the contents of `decision.json`."""

from typing import Literal

from pydantic import BaseModel

from lcm.graph import Edge
from lcm.metrics.graphs import describe


class Contest(BaseModel):
    """One loss of both versions, on the same held-out scenes."""

    measure: str
    scenes: int
    current: float | None
    candidate: float | None
    error: float | None
    """The standard error of the difference."""
    worse: bool

    def __str__(self) -> str:
        current, candidate, error = (
            "not finite" if value is None else f"{value:.{digits}g}"
            for value, digits in ((self.current, 4), (self.candidate, 4), (self.error, 2))
        )
        return f"{self.measure} {candidate} against {current} (± {error}, {self.scenes:,} scenes)"


class Changes(BaseModel):
    """From the current version to the candidate. Predicates are matched first, so a new name is no change."""

    appeared: list[Edge] = []
    vanished: list[Edge] = []
    changed: list[Edge] = []
    """Edges of both versions whose mechanism differs."""
    shifted: list[str] = []
    """Attributes whose distribution differs, with no edge to account for it."""
    new_attributes: list[str] = []
    new_labels: list[str] = []

    def lines(self) -> list[str]:
        return [
            *(f"new attribute: {name}" for name in self.new_attributes),
            *(f"new label: {name}" for name in self.new_labels),
            *(f"appeared: {describe(edge)}" for edge in self.appeared),
            *(f"vanished: {describe(edge)}" for edge in self.vanished),
            *(f"changed: {describe(edge)}" for edge in self.changed),
            *(f"shifted: {name}" for name in self.shifted),
        ]


class Regime(BaseModel):
    """The shards that hold one set of mechanisms. Each is named by a digest of its name and contents."""

    began: str | None = None
    """The URL of its first shard; None for a registry's first regime."""
    changed: list[str] = []
    """The mechanisms whose residuals differ from the previous regime's. Empty unless it begins with this version."""
    founding: list[str] = []
    """The shards of its first version."""
    later: list[str] = []
    """Those that have joined them, in the order of their arrival."""
    left_out: list[str] = []
    """Those of other regimes, which are not trained on."""

    def lines(self) -> list[str]:
        if self.changed:
            return [f"new regime from {self.began} on, seen in {', '.join(self.changed)}"]
        return [f"the regime that began with {self.began} goes on"] if self.began else []


class Decision(BaseModel):
    format: Literal[1] = 1
    version: str
    previous: str | None
    fingerprint: str
    objection: str | None = None
    """Why it was rejected; None if it was published."""
    contests: list[Contest] = []
    changes: Changes = Changes()
    regime: Regime | None = None
    """What it was trained on. The next job goes on from the latest version's."""
