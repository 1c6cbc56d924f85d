"""Which edges a learner may and must assert: the paradigm, and the user's prior knowledge."""

from collections.abc import Iterable
from dataclasses import dataclass

import networkx as nx

from lcm.data.schema import Schema
from lcm.errors import InputError
from lcm.scm.mechanism import Cause
from lcm.settings import KnownEdge, StructureSettings


@dataclass(frozen=True)
class Constraints:
    """The causes that are `allowed` and `required`, by effect, and whether objects may be related at all."""

    allowed: tuple[frozenset[Cause], ...]
    required: tuple[frozenset[Cause], ...]
    relations: bool

    def order(self, effects: tuple[int, ...]) -> tuple[int, ...]:
        """An order of the `effects` that respects the required edges."""
        graph = nx.empty_graph(effects, nx.DiGraph)
        graph.add_edges_from((cause.variable, effect) for effect in effects for cause in self.required[effect])
        return tuple(each for each in nx.lexicographical_topological_sort(graph) if each in effects)

    def respects(self, order: tuple[int, ...]) -> bool:
        """Whether no required cause comes after its effect."""
        return not any(c.variable in order[place:] for place, target in enumerate(order) for c in self.required[target])


def make_constraints(schema: Schema, settings: StructureSettings) -> Constraints:
    """Refuses prior knowledge that names no edge, or contradicts itself."""
    names = [attribute.name for attribute in schema.attributes]
    named = len(names) + len(schema.scene_attributes)
    own = [Cause(False, index) for index in range(named + bool(schema.regimes) + 1)]
    inherited = [Cause(True, index) for index in range(len(names))]
    causes = {"IF": [], "NICA": own[named:], "CRL": own, "OCL": own + inherited}[settings.paradigm]
    allowed = [set(causes) - {own[target]} for target in range(len(names))]
    required: list[set[Cause]] = [set() for _ in names]
    for edge in settings.forbid:
        for cause, effect in _matches(edge, schema, "forbid"):
            allowed[effect].discard(cause)
    for edge in settings.require:
        matches = [(cause, effect) for cause, effect in _matches(edge, schema, "require") if not cause.of_parent]
        if not matches and edge.effect not in _scene_only(schema):
            raise InputError(f"structure.require: {edge}: an edge between objects can be forbidden, but not required")
        for cause, effect in matches:
            if cause not in allowed[effect]:
                raise InputError(f"structure.require: {edge} is forbidden, or outside paradigm {settings.paradigm}")
            required[effect].add(cause)
    graph = nx.DiGraph((cause.variable, effect) for effect, each in enumerate(required) for cause in each)
    if cycle := next(nx.simple_cycles(graph), None):
        raise InputError(f"structure.require: the edges form a cycle through {', '.join(names[i] for i in cycle)}")
    return Constraints(tuple(map(frozenset, allowed)), tuple(map(frozenset, required)), settings.paradigm == "OCL")


def among_scene_attributes(schema: Schema, settings: StructureSettings) -> Constraints:
    """Those of `schema.as_objects`. In a required edge, `*` stands for no scene attribute as the effect.

    A scene attribute whose name an object's attribute has too can be no effect, for its edge would name the other.
    """
    names = {each.name for each in schema.scene_attributes}
    taken = [KnownEdge(cause="*", effect=each.name) for each in schema.attributes if each.name in names]

    def within(edges: Iterable[KnownEdge], effects: set[str]) -> list[KnownEdge]:
        chosen = (each for each in edges if each.scope in (None, "scene") and each.cause in names | {"*"})
        return [KnownEdge(cause=each.cause, effect=each.effect) for each in chosen if each.effect in effects]

    forbid, require = within((*settings.forbid, *taken), names | {"*"}), within(settings.require, _scene_only(schema))
    paradigm = "CRL" if settings.paradigm == "OCL" else settings.paradigm
    return make_constraints(schema.as_objects, StructureSettings(paradigm=paradigm, forbid=forbid, require=require))


def _scene_only(schema: Schema) -> set[str]:
    return {each.name for each in schema.scene_attributes} - {each.name for each in schema.attributes}


def _matches(edge: KnownEdge, schema: Schema, setting: str) -> list[tuple[Cause, int]]:
    """The (cause, effect) pairs that an edge names."""
    names = [attribute.name for attribute in schema.attributes]
    scene = [attribute.name for attribute in schema.scene_attributes]
    causes = [
        Cause(scope == "relation", index)
        for scope, candidates, first in (("object", names, 0), ("scene", scene, len(names)), ("relation", names, 0))
        for index, name in enumerate(candidates, first)
        if edge.cause in (name, "*") and edge.scope in (scope, None)
    ]
    effects = [index for index, name in enumerate(names) if edge.effect in (name, "*")]
    among_scene = edge.effect in _scene_only(schema) and any(each.variable >= len(names) for each in causes)
    if not causes or not (effects or among_scene):
        raise InputError(
            f"structure.{setting}: {edge} names no edge; the attributes are {', '.join(names)}"
            + (f", and the scene attributes {', '.join(scene)}" if scene else "")
        )
    return [(cause, effect) for cause in causes for effect in effects]
