"""The graph that a model asserts, or that a world holds: the contents of `graph.json`."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Scope = Literal["object", "scene", "relation"]
PinnedBy = Literal["attributes", "annotations", "architecture"]


class Evidence(BaseModel):
    """Held-out log-likelihood, in nats summed over the search's scenes, that speaks for an edge."""

    model_config = ConfigDict(frozen=True)

    gain: float
    """What the model loses without the edge."""
    threshold: float
    """The gain that it needed, given the number of edges tested."""
    direction: float | None = None
    """What the model loses with the edge turned round. None where it cannot be turned."""


class Edge(BaseModel):
    """In scope `relation`, `cause` is an attribute of a relation's object, and `effect` one of its subject."""

    model_config = ConfigDict(frozen=True)

    cause: str
    effect: str
    scope: Scope
    predicate: str | None = None
    strength: float = 1.0
    oriented: bool = True
    required: bool = False
    evidence: Evidence | None = None


class Strengths(BaseModel):
    """Unthresholded root-mean-square slopes in standardised units; rows are effects and columns causes."""

    object: list[list[float]] = []
    scene: list[list[float]] = []
    relation: dict[str, list[list[float]]] = {}


class Graph(BaseModel):
    format: Literal[1] = 1
    attributes: list[str]
    scene_attributes: list[str] = []
    predicates: list[str] = []
    edges: list[Edge] = []
    strengths: Strengths | None = None
    pinned_by: PinnedBy | None = None
    """What gives the attributes their meaning."""
    unread: list[str] = []
    """Attributes that the images do not show well enough to be given edges."""
    withheld: str | None = None
    """Why no graph is asserted, if none is."""
