"""From a tally to the contents of `metrics.json`."""

import math
from statistics import fmean

from lcm.graph import Graph
from lcm.metrics.attributes import match_attributes
from lcm.metrics.graphs import SCOPES, compare_graphs, rename
from lcm.metrics.tally import Tally


def score(tally: Tally, graph: Graph, true_graph: Graph | None = None) -> dict[str, float]:
    """Every metric that the tally and the true graph allow; one that cannot be measured is absent."""
    samples = {"correlation": tally.attributes, "scene_correlation": tally.scene_attributes}
    correlations = {
        f"{kind}/{name}": value
        for kind, sample in samples.items()
        if graph.pinned_by != "attributes"  # Given attributes would only be compared with themselves.
        for name, value in match_attributes(sample).correlations.items()
    }
    scores = {
        "scenes": tally.scenes,
        "nll": tally.nll.value,
        "mse": tally.mse.value,
        "fg_ari": tally.fg_ari.value,
        "mbo": tally.mbo.value,
        "mcc": fmean(correlations.values()) if correlations else math.nan,
    }
    if true_graph is not None and not true_graph.withheld:
        comparison = compare_graphs(in_true_names(graph, tally), true_graph)
        scores |= {f"f1_{scope}": comparison.f1(scope) for scope in SCOPES}
        scores |= {"shd": comparison.shd()} | {f"shd_{scope}": comparison.shd(scope) for scope in SCOPES}
        scores |= {f"true_{scope}": sum(edge.scope == scope for edge in true_graph.edges) for scope in SCOPES}
    scores |= {
        "f1_per_scene": tally.relations.f1(),
        "predicate_ari": tally.relations.predicate_ari(),
        "ece": tally.relations.calibration_error(),
    }
    return {name: value for name, value in (scores | correlations).items() if math.isfinite(value)}


def in_true_names(graph: Graph, tally: Tally) -> Graph:
    """The graph with each attribute named after the true attribute that it matches, if any."""
    return rename(graph, match_attributes(tally.attributes).names, match_attributes(tally.scene_attributes).names)
