"""What tells corrupt data from a new regime, though a candidate fits either better than the current version does.

A regime changes few mechanisms, each for a reason of its own (the sparse mechanism shift; Schölkopf et al., 2021).
Shuffled rows, noise and a stuck sensor take dependence away from many at once, and put none in its place.
"""

from collections.abc import Collection, Iterator

from lcm.drift.residuals import predicate_mechanism
from lcm.graph import Edge
from lcm.metrics.graphs import compare_graphs
from lcm.model import Model
from pipelines.retraining.views import variables

FEWEST_MECHANISMS = 2
"""That must lose an edge together. One that loses all its causes may have been intervened on."""
KEPT_EDGES = 0.5
"""The share of their number that the edges must keep. Few scenes lose the weak edges only, which are fewer."""


def signs_of_corruption(current: Model, candidate: Model, changed: Collection[str]) -> Iterator[str]:
    """`candidate` has learnt from a new regime alone, in which the mechanisms `changed` differ."""
    old, new = current.graph, candidate.graph
    coded = variables(candidate)
    stuck = [name for name in changed if name in coded and not coded[name].width]
    yield from (f"{name} no longer varies" for name in stuck)
    lost = [edge for edge in compare_graphs(new, old).missing if _mechanism(edge) in changed]
    if _widespread(lost) and len(new.edges) < KEPT_EDGES * len(old.edges):
        yield f"{len(new.edges)} edges are left of {len(old.edges)}"
        return
    joined = {name for edge in new.edges for name in (edge.cause, edge.effect)}
    for name in new.attributes + new.scene_attributes:
        if name not in {*joined, *stuck} and _widespread([edge for edge in lost if name in (edge.cause, edge.effect)]):
            yield f"{name} has lost all its edges"


def _mechanism(edge: Edge) -> str:
    return predicate_mechanism(edge.predicate) if edge.predicate else edge.effect


def _widespread(edges: list[Edge]) -> bool:
    return len({_mechanism(edge) for edge in edges}) >= FEWEST_MECHANISMS
