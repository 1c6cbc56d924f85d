"""The report of a run, made from the run's own files alone."""

import json
import math
from dataclasses import dataclass

from lcm.graph import Edge, Graph
from lcm.metrics.graphs import compare_graphs
from pipelines import storage
from pipelines.report import figures
from pipelines.report.charts import draw_curves, draw_jacobian, stage_colours
from pipelines.report.exhibits import EXHIBITS, Arrow, Exhibits, SceneGraph
from pipelines.report.graph_figure import draw_graph, graph_png
from pipelines.report.graphml import to_graphml
from pipelines.report.pages import write_page
from pipelines.text import worth_showing
from pipelines.training.folder import RunFolder

METRICS = {
    "f1_object": "F1, object edges",
    "f1_scene": "F1, scene edges",
    "f1_relation": "F1, relation edges",
    "shd": "Wrong edges (SHD)",
    "f1_per_scene": "F1, per scene",
    "predicate_ari": "Predicate ARI",
    "ece": "Calibration error",
    "fg_ari": "FG-ARI",
    "mbo": "Best overlap (mBO)",
    "mcc": "Attributes (MCC)",
    "mse": "Image error (MSE)",
    "nll": "Nats per object",
}


@dataclass(frozen=True)
class Verdicts:
    """How the model's edges fare against the true graph."""

    wrong: list[Edge]
    missing: list[Edge]
    predicates: dict[str, str]
    attributes: dict[str, str]
    """The attributes that were matched to a true one of another name."""


def write_report(run: str) -> str:
    """Write the run's `graph.graphml`, `graph.png` and `report.html`, and return the last one's URL."""
    folder = RunFolder(run)
    graph = folder.graph()
    exhibits = Exhibits.model_validate_json(storage.read_optional(folder.path(EXHIBITS)) or "{}")
    metrics = worth_showing(json.loads(storage.read(folder.path("metrics.json"))))
    rows, true, verdicts = folder.curves(), exhibits.true_graph, _verdicts(graph, exhibits)
    storage.write(folder.path("graph.graphml"), to_graphml(graph))
    with figures.style():
        drawn = {
            "jacobian": draw_jacobian(exhibits.jacobian) if exhibits.jacobian else None,
            "curves": draw_curves(rows),
        }
        if true is None or verdicts is None:
            drawn["found"] = draw_graph(graph)
        else:
            ours = {theirs: name for name, theirs in (verdicts.attributes | verdicts.predicates).items()}
            order = [ours.get(name, name) for name in (*true.attributes, *sorted(verdicts.predicates.values()))]
            drawn["found"] = draw_graph(graph, verdicts.wrong, order)
            drawn["true"] = draw_graph(
                true, verdicts.missing, [*true.attributes, *sorted(verdicts.predicates.values())]
            )
        storage.write(folder.path("graph.png"), graph_png(graph))
        pictures = {name: figures.svg(figure) for name, figure in drawn.items() if figure is not None}
    colours = {name: figures.PALETTE[index % len(figures.PALETTE)] for index, name in enumerate(graph.predicates)}
    return write_page(
        run,
        "run.html",
        record=folder.record(),
        graph=graph,
        exhibits=exhibits,
        metrics=metrics,
        titles=METRICS,
        verdicts=verdicts,
        pictures=pictures,
        stages=stage_colours(rows),
        colours=colours,
        true_colours={theirs: colours[name] for name, theirs in verdicts.predicates.items()} if verdicts else {},
        outline=_outline,
        config=storage.read(folder.path("config.yaml")).decode(),
    )


def _verdicts(graph: Graph, exhibits: Exhibits) -> Verdicts | None:
    if exhibits.true_graph is None or (renamed := exhibits.in_true_names) is None:
        return None
    comparison = compare_graphs(renamed, exhibits.true_graph)
    names = zip(graph.attributes + graph.scene_attributes, renamed.attributes + renamed.scene_attributes, strict=True)
    return Verdicts(
        wrong=[edge for edge, alias in zip(graph.edges, renamed.edges, strict=True) if alias in comparison.extra],
        missing=comparison.missing,
        predicates=comparison.predicates,
        attributes={name: alias for name, alias in names if name != alias},
    )


def _outline(scene: SceneGraph, arrow: Arrow, aspect: float) -> str:
    """The corners of an arrow from the cause to the effect, in a picture 100 wide."""
    start, end = (
        complex(100 * n.x, 100 * aspect * n.y) for n in (scene.nodes[arrow.object], scene.nodes[arrow.subject])
    )
    length = abs(end - start)
    if math.isclose(length, 0):
        return ""
    gap = min(3.6, length / 5)
    tip = length - gap
    neck = max(gap, tip - 4.5)
    half = [complex(gap, 0.8), complex(neck, 0.8), complex(neck, 2.6)]
    corners = [*half, complex(tip, 0), *(corner.conjugate() for corner in reversed(half))]
    return " ".join(f"{p.real:.1f},{p.imag:.1f}" for p in (start + c * (end - start) / length for c in corners))
