"""Reading the graph: the search's verdicts, with each edge's strength taken from the Jacobian."""

import torch
from torch import Tensor

from lcm.data.schema import Schema
from lcm.discovery.edge_tests import Verdict
from lcm.distributed import Communicator
from lcm.graph import Edge, Graph, Strengths
from lcm.scm.jacobian import mean_square, slopes
from lcm.scm.likelihood import Structure, posterior
from lcm.scm.table import Table

_PINNED_BY = {"attributes": "attributes", "anchored": "annotations", "labels": "architecture", "none": "architecture"}


def empty_graph(found: Schema, withheld: str | None) -> Graph:
    return Graph(
        attributes=[attribute.name for attribute in found.attributes],
        scene_attributes=[attribute.name for attribute in found.scene_attributes],
        pinned_by=_PINNED_BY[found.supervision],  # type: ignore[arg-type]
        withheld=withheld,
    )


def read_graph(
    blank: Graph, structure: Structure, verdicts: tuple[Verdict, ...], table: Table, comm: Communicator
) -> Graph:
    names, size = blank.attributes + blank.scene_attributes, len(blank.attributes)
    own, inherited = strengths(structure, table, comm)
    predicates = [f"r{index}" for index in range(len(inherited))]
    edges = [
        Edge(
            cause=names[each.cause],
            effect=names[each.effect],
            scope="relation" if each.relation is not None else "object" if each.cause < size else "scene",
            predicate=None if each.relation is None else predicates[each.relation],
            strength=float((own if each.relation is None else inherited[each.relation])[each.effect, each.cause]),
            oriented=each.oriented,
            required=each.required,
            evidence=each.evidence,
        )
        for each in verdicts
    ]
    edges.sort(key=lambda edge: (edge.predicate or "", edge.scope, edge.effect, edge.cause))
    matrices = Strengths(
        object=own[:, :size].tolist(),
        scene=own[:, size:-1].tolist(),
        relation={name: block[:, :size].tolist() for name, block in zip(predicates, inherited, strict=True)},
    )
    return blank.model_copy(update={"predicates": predicates, "edges": edges, "strengths": matrices})


@torch.no_grad()
def strengths(structure: Structure, table: Table, comm: Communicator) -> tuple[Tensor, list[Tensor]]:
    """Root-mean-square slopes [D, V] under the posterior: in an object's variables, and by relation its parent's."""
    _, probability = posterior(structure, table)
    usual, nothing = slopes(structure.roots, table), table.coded.new_zeros(len(table))
    squares, inherited = usual.square(), []
    for relation, chance in zip(structure.relations, probability, strict=True):
        subject = nothing.index_add(0, table.pairs.subject, chance)
        targets = [equation.target for equation in relation.equations]
        squares[targets] += subject * (slopes(relation.equations, table)[targets].square() - usual[targets].square())
        block = slopes(relation.equations, table, of_parent=True)
        inherited.append(mean_square(block, comm, nothing.index_add(0, table.pairs.object, chance)).sqrt())
    return mean_square(squares.clamp_min(0).sqrt(), comm).sqrt(), inherited
