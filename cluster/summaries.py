"""Results and settings as text for a terminal."""

import json
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lcm.graph import Edge
from lcm.overrides import dotted
from pipelines import storage
from pipelines.settings import FIELDS, Settings
from pipelines.text import printable, worth_showing

if TYPE_CHECKING:
    from pipelines.training.folder import RunFolder

HEADLINES = {
    "nll": "negative log-likelihood per object",
    "mse": "squared error of the reconstruction",
    "fg_ari": "objects found (FG-ARI)",
    "mbo": "masks (mean best overlap)",
    "mcc": "attributes found (mean correlation)",
    "f1_object": "edges within an object (F1)",
    "f1_scene": "edges from the scene (F1)",
    "f1_relation": "edges between objects (F1)",
    "shd": "wrong edges (SHD)",
    "f1_per_scene": "each scene's relations (directed F1)",
    "predicate_ari": "predicates (ARI)",
}
_MOST_EDGES = 30


def describe_run(folder: "RunFolder") -> str:
    record = folder.record()
    graph = folder.graph()
    lines = [f"No graph is asserted: {graph.withheld}" if graph.withheld else f"Edges found: {len(graph.edges)}"]
    if graph.unread:
        lines.append(f"Not shown by the images, and so given no edges: {', '.join(map(repr, graph.unread))}")
    lines += [f"  {_describe_edge(edge)}" for edge in graph.edges[:_MOST_EDGES]]
    if len(graph.edges) > _MOST_EDGES:
        lines.append("  … and the rest in graph.json")
    if metrics := storage.read_optional(folder.path("metrics.json")):
        lines.append(f"On {record.scenes['validation']:,} held-out scenes:")
        lines.append(textwrap.indent(describe_metrics(json.loads(metrics)), "  "))
    if record.skipped:
        lines.append(f"Bad scenes left out: {record.skipped:,}, as listed in {folder.path('skipped.json')}")
    return "\n".join([*lines, f"Report: {folder.path('report.html')}"])


def describe_metrics(metrics: Mapping[str, float]) -> str:
    metrics = worth_showing(metrics)
    return "\n".join(f"{name:<14}{metrics[name]:>9.4g}  {text}" for name, text in HEADLINES.items() if name in metrics)


def describe_settings() -> str:
    defaults = dotted(Settings())
    return "\n".join(
        f"--{name} {json.dumps(defaults[name])}\n" + textwrap.indent(textwrap.fill(field.description or "", 96), "    ")
        for name, field in FIELDS.items()
    )


def _describe_edge(edge: Edge) -> str:
    scope = f"relation {edge.predicate}" if edge.predicate else edge.scope
    return f"{scope:<13} {printable(edge.cause)} {'->' if edge.oriented else '--'} {printable(edge.effect)}"
