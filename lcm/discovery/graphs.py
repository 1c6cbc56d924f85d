"""The graph that a model asserts: the edges that passed their tests, with strengths from the Jacobian."""

import torch
from torch import Tensor

from lcm.discovery.learner import EdgeTest
from lcm.distributed import Communicator
from lcm.graph import Confounded, Edge, Graph, Strengths
from lcm.scm.jacobian import mean_square, slopes
from lcm.scm.likelihood import Structure, posterior
from lcm.scm.table import Table


def read_graph(
    blank: Graph, structure: Structure, tests: tuple[EdgeTest, ...], table: Table, comm: Communicator
) -> Graph:
    """`blank` with the tested edges, their strengths on `table`, and numbered predicates.

    Its edges and hidden causes among scene attributes stay.
    """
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
            confidence=each.confidence,
            evidence=each.evidence,
        )
        for each in tests
        if each.cause < len(names)
    ]
    edges += [edge for edge in blank.edges if edge.effect not in blank.attributes]
    edges.sort(key=lambda edge: (edge.predicate or "", edge.scope, edge.effect, edge.cause))
    matrices = Strengths(
        object=own[:, :size].tolist(),
        scene=own[:, size : len(names)].tolist(),
        relation={name: block[:, :size].tolist() for name, block in zip(predicates, inherited, strict=True)},
    )
    affected = {at: [names[each.effect] for each in tests if each.cause == at] for at in table.expansion.hidden}
    confounded = [
        Confounded(attributes=sorted(its), level="object" if at in table.expansion.per_object else "scene")
        for at, its in affected.items()
        if len(its) > (at in table.expansion.per_object)
    ]
    confounded += [each for each in blank.confounded if not {*each.attributes} <= {*blank.attributes}]
    fields = {"predicates": predicates, "edges": edges, "confounded": confounded, "strengths": matrices}
    return blank.model_copy(update=fields)


@torch.no_grad()
def strengths(structure: Structure, table: Table, comm: Communicator) -> tuple[Tensor, list[Tensor]]:
    """Root-mean-square slopes [D, V] under the posterior: in an object's variables, and by relation its parent's."""
    _, probability = posterior(structure, table)
    base, nothing = slopes(structure.base, table), table.coded.new_zeros(len(table))
    squares, inherited = base.square(), []
    for relation, chance in zip(structure.relations, probability, strict=True):
        subject = nothing.index_add(0, table.pairs.subject, chance)
        targets = [equation.target for equation in relation.equations]
        squares[targets] += subject * (slopes(relation.equations, table)[targets].square() - base[targets].square())
        block = slopes(relation.equations, table, of_parent=True)
        inherited.append(mean_square(block, comm, nothing.index_add(0, table.pairs.object, chance)).sqrt())
    return mean_square(squares.clamp_min(0).sqrt(), comm).sqrt(), inherited
