"""Comparing two graphs. An edge counts in the direction in which it is listed, whether or not it is `oriented`."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from lcm.graph import Edge, Graph, Scope

SCOPES: tuple[Scope, ...] = ("object", "scene", "relation")


def f1(shared: float, found: float, true: float) -> float:
    """The F1 of two sets, from their sizes and that of their intersection; 1 if both are empty."""
    return 2 * shared / (found + true) if found + true else 1.0


def identify(edge: Edge) -> tuple[str, str, str, str]:
    """What makes two edges the same edge."""
    return edge.scope, edge.predicate or "", edge.cause, edge.effect


def describe(edge: Edge) -> str:
    """An edge in one line of text, such as `x → x (relation r0)`."""
    scope = f"{edge.scope} {edge.predicate}" if edge.predicate else edge.scope
    return f"{edge.cause} {'→' if edge.oriented else '—'} {edge.effect} ({scope})"


@dataclass(frozen=True)
class Comparison:
    shared: list[Edge]
    """Found edges that are true, as the found graph lists them."""
    extra: list[Edge]
    """Found edges that are not."""
    missing: list[Edge]
    """True edges that were not found, as the true graph lists them."""
    predicates: dict[str, str]
    """Found predicate → true predicate, for those that share an edge."""

    def f1(self, scope: Scope | None = None) -> float:
        shared, extra, missing = (len(_within(edges, scope)) for edges in (self.shared, self.extra, self.missing))
        return f1(shared, shared + extra, shared + missing)

    def shd(self, scope: Scope | None = None) -> int:
        """The edges to add, remove or turn round. A relation's edge cannot be turned round on its own."""
        extra, missing = _within(self.extra, scope), _within(self.missing, scope)
        turned = {(edge.scope, edge.effect, edge.cause) for edge in missing if edge.scope != "relation"}
        return len(extra) + len(missing) - sum((edge.scope, edge.cause, edge.effect) in turned for edge in extra)


def compare_graphs(found: Graph, true: Graph) -> Comparison:
    """Compare edges by their attributes' names, after matching predicates one to one so that most edges agree.

    If the true graph names no predicate on its edges, relation edges are compared whatever their predicate.
    """
    named = any(edge.predicate for edge in true.edges)
    predicates = _match_predicates(found, true) if named else {}
    wanted = {identify(edge): edge for edge in true.edges}
    shared: list[Edge] = []
    extra, seen = [], set()
    for edge in found.edges:
        scope, predicate, cause, effect = identify(edge)
        if scope == "relation" and named and predicate not in predicates:
            extra.append(edge)
        elif (key := (scope, predicates.get(predicate, ""), cause, effect)) not in seen:
            seen.add(key)
            (shared if key in wanted else extra).append(edge)
    return Comparison(shared, extra, [edge for key, edge in wanted.items() if key not in seen], predicates)


def rename(graph: Graph, attributes: Mapping[str, str], scene_attributes: Mapping[str, str]) -> Graph:
    """The graph with the given attributes renamed, and its edges in the same order."""
    anywhere = {**scene_attributes, **{name: attributes.get(name, name) for name in graph.attributes}}

    def renamed(edge: Edge) -> Edge:
        cause = (scene_attributes if edge.scope == "scene" else attributes).get(edge.cause, edge.cause)
        return edge.model_copy(update={"cause": cause, "effect": anywhere.get(edge.effect, edge.effect)})

    return graph.model_copy(
        update={
            "attributes": [attributes.get(name, name) for name in graph.attributes],
            "scene_attributes": [scene_attributes.get(name, name) for name in graph.scene_attributes],
            "edges": [renamed(edge) for edge in graph.edges],
            "confounded": [
                each.model_copy(update={"attributes": [attributes.get(name, name) for name in each.attributes]})
                for each in graph.confounded
            ],
        }
    )


def _within(edges: list[Edge], scope: Scope | None) -> list[Edge]:
    return [edge for edge in edges if scope in (None, edge.scope)]


def _couplings(graph: Graph) -> dict[str, set[tuple[str, str]]]:
    couplings: dict[str, set[tuple[str, str]]] = {}
    for edge in _within(graph.edges, "relation"):
        couplings.setdefault(edge.predicate or "", set()).add((edge.cause, edge.effect))
    return couplings


def _match_predicates(found: Graph, true: Graph) -> dict[str, str]:
    ours, theirs = _couplings(found), _couplings(true)
    pairs = [(one, other) for one in ours for other in theirs]
    # Less than one edge in all, so that equal names only break ties.
    bonus = 1 / (len(ours) + 1)
    agreement = np.reshape(
        [len(ours[one] & theirs[other]) + bonus * (one == other) for one, other in pairs], (len(ours), len(theirs))
    )
    rows, columns = linear_sum_assignment(agreement, maximize=True)
    chosen = [pairs[row * len(theirs) + column] for row, column in zip(rows, columns, strict=True)]
    return {one: other for one, other in chosen if ours[one] & theirs[other]}
