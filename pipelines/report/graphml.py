"""A graph as GraphML, for Gephi, yEd, Cytoscape and networkx."""

import io

import networkx as nx

from lcm.graph import Graph
from pipelines.text import printable


def to_graphml(graph: Graph) -> bytes:
    """A node per attribute, whose id is its name; `scene:` goes before a scene attribute's if that name is taken."""
    network = nx.MultiDiGraph(format=graph.format)
    if graph.withheld:
        network.graph["withheld"] = printable(graph.withheld)
    own = {name: printable(name) for name in graph.attributes}
    shared = {name: printable(f"scene:{name}" if name in own else name) for name in graph.scene_attributes}
    for kind, nodes in (("object", own), ("scene", shared)):
        network.add_nodes_from((node, {"label": printable(name), "kind": kind}) for name, node in nodes.items())
    for index, edge in enumerate(graph.edges):
        fields = edge.model_dump(exclude={"cause", "effect", "evidence"}, exclude_none=True)
        if edge.evidence is not None:
            fields |= edge.evidence.model_dump(exclude_none=True)
        cause = (shared if edge.scope == "scene" else own)[edge.cause]
        network.add_edge(cause, own.get(edge.effect) or shared[edge.effect], key=f"e{index}", **fields)
    file = io.BytesIO()
    nx.write_graphml_xml(network, file)
    return file.getvalue()
