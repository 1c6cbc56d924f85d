"""Which edges a search may and must assert: the paradigm, and the user's prior knowledge."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import networkx as nx

from lcm.data.schema import Schema
from lcm.errors import InputError
from lcm.settings import KnownEdge, StructureSettings


@dataclass(frozen=True)
class Constraints:
    """By attribute. Causes are numbered as `BasisExpansion` numbers variables, and a parent's attribute j is V + j."""

    allowed: tuple[frozenset[int], ...]
    required: tuple[frozenset[int], ...]
    relations: bool
    variables: int

    def without(self, unread: Collection[int]) -> "Constraints":
        """With no edge, unless required, into or out of the given attributes and scene attributes."""
        causes = {*unread, *(self.variables + each for each in unread)}
        allowed = (
            required if target in unread else (allowed - causes) | required
            for target, (allowed, required) in enumerate(zip(self.allowed, self.required, strict=True))
        )
        return replace(self, allowed=tuple(allowed))

    def respects(self, order: tuple[int, ...]) -> bool:
        """Whether no required cause comes after its effect."""
        return not any(self.required[target].intersection(order[place:]) for place, target in enumerate(order))


def make_constraints(schema: Schema, settings: StructureSettings) -> Constraints:
    names = [attribute.name for attribute in schema.attributes]
    label = len(names) + len(schema.scene_attributes)
    width = label + 1
    causes = {"IF": range(0), "NICA": [label], "CRL": range(width), "OCL": range(width + len(names))}[settings.paradigm]
    allowed = [set(causes) - {target} for target in range(len(names))]
    required: list[set[int]] = [set() for _ in names]
    for edge in settings.forbid:
        for cause, effect in _matches(edge, schema, "forbid"):
            allowed[effect].discard(cause)
    for edge in settings.require:
        matches = [(cause, effect) for cause, effect in _matches(edge, schema, "require") if cause < width]
        if not matches:
            raise InputError(f"structure.require: {edge}: an edge between objects can be forbidden, but not required")
        for cause, effect in matches:
            if cause not in allowed[effect]:
                raise InputError(f"structure.require: {edge} is forbidden, or outside paradigm {settings.paradigm}")
            required[effect].add(cause)
    graph = nx.DiGraph((cause, effect) for effect, each in enumerate(required) for cause in each)
    if cycle := next(nx.simple_cycles(graph), None):
        raise InputError(f"structure.require: the edges form a cycle through {', '.join(names[i] for i in cycle)}")
    return Constraints(
        tuple(map(frozenset, allowed)), tuple(map(frozenset, required)), settings.paradigm == "OCL", width
    )


def _matches(edge: KnownEdge, schema: Schema, setting: str) -> list[tuple[int, int]]:
    """The (cause, effect) pairs that an edge names."""
    names = [attribute.name for attribute in schema.attributes]
    scene = [attribute.name for attribute in schema.scene_attributes]
    scopes = (("object", names, 0), ("scene", scene, len(names)), ("relation", names, len(names) + len(scene) + 1))
    causes = [
        offset + index
        for scope, candidates, offset in scopes
        for index, name in enumerate(candidates)
        if edge.cause in (name, "*") and edge.scope in (scope, None)
    ]
    effects = [index for index, name in enumerate(names) if edge.effect in (name, "*")]
    if not causes or not effects:
        raise InputError(
            f"structure.{setting}: {edge} names no edge; the attributes are {', '.join(names)}"
            + (f", and the scene attributes (causes only) {', '.join(scene)}" if scene else "")
        )
    return [(cause, effect) for cause in causes for effect in effects]
