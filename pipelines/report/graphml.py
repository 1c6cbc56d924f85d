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
    own, shared = {name: name for name in graph.attributes}, {graph.scene_node(n): n for n in graph.scene_attributes}
    for kind, nodes in (("object", own), ("scene", shared)):
        network.add_nodes_from((printable(node), {"label": printable(nodes[node]), "kind": kind}) for node in nodes)
    for index, edge in enumerate(graph.edges):
        fields = {name: value for name, value in edge.flat().items() if name not in ("cause", "effect")}
        network.add_edge(*map(printable, graph.ends(edge)), key=f"e{index}", **fields)
    file = io.BytesIO()
    nx.write_graphml_xml(network, file)
    return file.getvalue()
