"""What a report shows of the data, kept in the run as `exhibits.json` so that the report outlives the data."""

from typing import Literal

from pydantic import BaseModel

from lcm.graph import Graph

EXHIBITS = "exhibits.json"


class Node(BaseModel):
    number: int
    """A true object takes the number of the found object that it matches."""
    label: str
    x: float
    """Across the picture, from 0 to 1."""
    y: float
    attributes: dict[str, float | str | None] = {}
    box: tuple[float, float, float, float] | None = None
    """Left, top, width and height, as shares of the picture."""


class Arrow(BaseModel):
    subject: int
    predicate: str
    object: int
    probability: float | None = None


class SceneGraph(BaseModel):
    nodes: list[Node]
    arrows: list[Arrow]


class Exhibit(BaseModel):
    """One held-out scene. Pictures are PNG files in base 64."""

    key: str
    found: SceneGraph
    true: SceneGraph | None = None
    aspect: float = 1.0
    """Height over width."""
    image: str | None = None
    reconstruction: str | None = None
    mask: str | None = None
    true_mask: str | None = None
    photograph: str | None = None
    """In mode `regions`, a JPEG file at the stored aspect. `mask` is then clear except on the given masks."""


class Jacobian(BaseModel):
    """∂s/∂z of one scene in standardised units. Each row and column is an attribute of an object, or of the scene."""

    key: str
    attributes: list[str]
    owners: list[int]
    """The index of the object, or −1 for the scene."""
    entries: list[list[float]]


class Picture(BaseModel):
    caption: str
    png: str


class Strip(BaseModel):
    title: str
    pictures: list[Picture]


class Gallery(BaseModel):
    title: str
    text: str
    strips: list[Strip]


class Exhibits(BaseModel):
    format: Literal[1] = 1
    scenes: list[Exhibit] = []
    jacobian: Jacobian | None = None
    galleries: list[Gallery] = []
    true_graph: Graph | None = None
    in_true_names: Graph | None = None
    """The model's graph, with each attribute named after the true one that it matches."""
