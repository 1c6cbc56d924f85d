"""What the search takes over from an earlier model, whose attributes may differ: its directions and its relations."""

from dataclasses import replace

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.discovery.moves import Candidate, Move
from lcm.discovery.thresholds import FOLDS
from lcm.model import Model
from lcm.scm.hidden import impute
from lcm.scm.likelihood import posterior
from lcm.scm.table import Table


def earlier_edges(start: Model | None, found: Schema) -> list[tuple[int, int]]:
    """Its object edges, as (cause, effect) among the present attributes."""
    place = {attribute.name: index for index, attribute in enumerate(found.attributes)}
    edges = [edge for edge in start.graph.edges if edge.scope == "object"] if start else []
    return [(place[edge.cause], place[edge.effect]) for edge in edges if {edge.cause, edge.effect} <= place.keys()]


def earlier_relations(start: Model | None, found: Schema, scenes: Scenes) -> Move | None:
    """Its posterior over the pairs of `scenes`, in the order that a search gives them."""
    if start is None or start.structural is None or not start.structural.structure.relations:
        return None
    model = start.structural
    table = Table.of(model.expansion, scenes.conformed(found, start.found), model.sizes.dtype, folds=FOLDS)
    _, probability = posterior(model.structure, impute(model.structure, replace(table, folds=1))[0])
    relations = zip(model.structure.relations, probability, strict=True)
    return Move((), *(Candidate(each.forest, chance) for each, chance in relations))
