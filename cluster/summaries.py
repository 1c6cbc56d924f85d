"""Results and settings as text for a terminal."""

import json
import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lcm.graph import Edge, Graph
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
_MOST_LINES = 30


def describe_run(folder: RunFolder) -> str:
    record = folder.record()
    graph = folder.graph()
    lines = [f"No graph is asserted: {graph.withheld}" if graph.withheld else f"Edges found: {len(graph.edges)}"]
    if graph.from_annotations:
        lines[0] += ", from the annotations"
    lines += [f"  {_describe_edge(edge)}" for edge in graph.edges[:_MOST_LINES]]
    if len(graph.edges) > _MOST_LINES:
        lines.append("  … and the rest in graph.json")
    for each in graph.confounded:
        lines.append(f"A hidden cause that each {each.level} shares acts on {', '.join(map(repr, each.attributes))}")
    lines += describe_changes(graph) + (graph.sample.sentences() if graph.sample else []) + describe_readings(graph)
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


def describe_changes(graph: Graph) -> list[str]:
    if not graph.regimes or graph.withheld:
        return []
    lines = [f"Mechanisms that differ between the {len(graph.regimes):,} regimes: {len(graph.changes)}"]
    for change in graph.changes[:_MOST_LINES]:
        regimes = ", ".join("scenes with no regime" if name is None else repr(name) for name in change.regimes)
        lines.append(f"  {printable(change.attribute)} in {regimes}")
    return lines + ["  … and the rest in graph.json"] * (len(graph.changes) > _MOST_LINES)


def describe_readings(graph: Graph) -> list[str]:
    """The worst first, so that a long list hides nothing that is null."""
    scores = sorted(graph.readings, key=lambda each: (each.read, each.score or 0))
    lines = ["Read from images, on held-out annotations (1 is perfect, 0 a blind guess):"] if scores else []
    for each in scores[:_MOST_LINES]:
        score = "" if each.score is None else f"{each.score:z.2f} ± {each.error:.2f}"
        absent = f"absent on {', '.join(map(printable, each.absent_on))}" if each.absent_on else ""
        lines.append(f"  {each.of:<16}{score:>13}  {printable(each.name)}  {absent if each.read else 'not read: null'}")
    if len(scores) > _MOST_LINES:
        lines.append("  … and the rest in graph.json")
    elif graph.unread and not scores:
        lines.append(f"Not shown by the images, and so given no edges: {', '.join(map(repr, graph.unread))}")
    if graph.misread:
        lines.append(f"The objects found in images cannot be trusted: {graph.misread}")
    return [line.rstrip() for line in lines]


def _describe_edge(edge: Edge) -> str:
    scope = f"relation {edge.predicate}" if edge.predicate else edge.scope
    return f"{scope:<13} {printable(edge.cause)} {'->' if edge.oriented else '--'} {printable(edge.effect)}"
