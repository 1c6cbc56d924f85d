"""The graph that a model asserts, or that a world holds: the contents of `graph.json`."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict

from lcm.data.cleaning.summary import SampleSummary

if TYPE_CHECKING:
    import networkx
    import pandas

Scope = Literal["object", "scene", "relation"]
Level = Literal["scene", "object"]
PinnedBy = Literal["attributes", "annotations", "measurement", "architecture"]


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
    confidence: float | None = None
    """The chance that the cause acts on the effect directly, and this way round."""
    evidence: Evidence | None = None

    def flat(self) -> dict[str, Any]:
        """The fields that are set, with those of the evidence among them."""
        fields = self.model_dump(exclude_none=True)
        evidence = fields.pop("evidence", {})
        return fields | evidence


class Confounded(BaseModel):
    """Attributes that depend on something unrecorded, which a whole scene or one object shares. It is no edge."""

    attributes: list[str]
    level: Level


class Strengths(BaseModel):
    """Unthresholded root-mean-square slopes in standardised units; rows are effects and columns causes."""

    object: list[list[float]] = []
    scene: list[list[float]] = []
    relation: dict[str, list[list[float]]] = {}


class ReadingScore(BaseModel):
    """How well a label or an attribute is read from images, on annotations that did not train the reading."""

    name: str
    of: Literal["label", "attribute", "scene attribute"]
    score: float | None = None
    """1 if perfect, and 0 if no better than a guess without the image. None where no annotation can tell."""
    error: float | None = None
    """The score's standard error."""
    read: bool
    """If not, it is null in every output."""
    absent_on: list[str] = []
    """The labels that do not have this attribute."""


class MechanismChange(BaseModel):
    """The regimes in which an attribute follows from its causes otherwise than in most scenes."""

    attribute: str
    regimes: list[str | None]
    """None stands for the scenes that name no regime."""


class Graph(BaseModel):
    format: Literal[1] = 1
    attributes: list[str]
    scene_attributes: list[str] = []
    predicates: list[str] = []
    edges: list[Edge] = []
    confounded: list[Confounded] = []
    regimes: list[str] = []
    changes: list[MechanismChange] = []
    """The mechanisms that differ between the regimes. All others were found to be invariant."""
    strengths: Strengths | None = None
    pinned_by: PinnedBy | None = None
    """What gives the attributes their meaning."""
    unread: list[str] = []
    """Attributes that the images do not show well enough. They have edges only in a graph `from_annotations`."""
    readings: list[ReadingScore] = []
    from_annotations: bool = False
    """Whether a model that reads images had enough annotated scenes to learn the graph from them alone."""
    misread: str | None = None
    """In such a graph, why the objects found in images cannot be trusted, if they cannot."""
    withheld: str | None = None
    """Why no graph is asserted, if none is."""
    sample: SampleSummary | None = None
    """What was set aside of the scenes that the graph was learnt from, and how many independent ones they are worth."""

    @property
    def optimism(self) -> float:
        """What is added to the `nll` of the data's own held-out scenes, where they depend on the training scenes."""
        return self.sample.optimism if self.sample else 0.0

    def to_networkx(self) -> "networkx.DiGraph":
        """The object and scene edges as a DAG, with their fields. An undecided edge has `oriented` false.

        >>> edge = Edge(cause="size", effect="shadow", scope="object")
        >>> list(Graph(attributes=["size", "shadow"], edges=[edge]).to_networkx().edges(data="oriented"))
        [('size', 'shadow', True)]
        """
        import networkx

        network = networkx.DiGraph()
        network.add_nodes_from(self.attributes, kind="object")
        network.add_nodes_from((self.scene_node(name) for name in self.scene_attributes), kind="scene")
        network.add_edges_from((*self.ends(edge), edge.flat()) for edge in self.edges if edge.scope != "relation")
        return network

    def to_pandas(self) -> "pandas.DataFrame":
        """A row per edge, of any scope: the fields of `Edge`, with those of `Evidence` in place of `evidence`."""
        import pandas

        columns = [name for name in Edge.model_fields | Evidence.model_fields if name != "evidence"]
        return pandas.DataFrame([edge.flat() for edge in self.edges], columns=columns)

    def scene_node(self, name: str) -> str:
        """A scene attribute as a node: `scene:` goes before a name that an object's attribute has too."""
        return f"scene:{name}" if name in self.attributes else name

    def ends(self, edge: Edge) -> tuple[str, str]:
        """The nodes of an edge's cause and effect."""
        return self.scene_node(edge.cause) if edge.scope == "scene" else edge.cause, edge.effect
