"""Which edges a learner may and must assert: the paradigm, and the user's prior knowledge."""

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
        if not matches:
            raise InputError(f"structure.require: {edge}: an edge between objects can be forbidden, but not required")
        for cause, effect in matches:
            if cause not in allowed[effect]:
                raise InputError(f"structure.require: {edge} is forbidden, or outside paradigm {settings.paradigm}")
            required[effect].add(cause)
    graph = nx.DiGraph((cause.variable, effect) for effect, each in enumerate(required) for cause in each)
    if cycle := next(nx.simple_cycles(graph), None):
        raise InputError(f"structure.require: the edges form a cycle through {', '.join(names[i] for i in cycle)}")
    return Constraints(tuple(map(frozenset, allowed)), tuple(map(frozenset, required)), settings.paradigm == "OCL")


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
    if not causes or not effects:
        raise InputError(
            f"structure.{setting}: {edge} names no edge; the attributes are {', '.join(names)}"
            + (f", and the scene attributes (causes only) {', '.join(scene)}" if scene else "")
        )
    return [(cause, effect) for cause in causes for effect in effects]
