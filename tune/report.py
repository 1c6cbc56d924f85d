"""The report of a sweep, made from the sweep's own files alone, and `lcm report`."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from lcm.errors import InputError
from lcm.graph import Edge, Graph
from lcm.loading import resolve_run
from lcm.metrics.graphs import compare_graphs, identify
from pipelines import storage
from pipelines.report import figures, run_page
from pipelines.report.graph_figure import draw_graph
from pipelines.report.pages import write_page
from pipelines.training.folder import RunFolder
from tune.ledger import Ledger, TrialRecord, ranked
from tune.space import DELTA, Space
from tune.study import importances

SHOWN_METRICS = ("nll", "mse", "fg_ari", "f1_object", "f1_scene", "f1_relation", "f1_per_scene")


@dataclass(frozen=True)
class Frequency:
    edge: Edge
    count: int
    in_best: bool


def rewrite(url: str) -> str:
    """Rewrite the report of a run, of a registry's latest version, or of a sweep and its best run."""
    storage.probe(url)
    ledger = Ledger(url)
    if ledger.exists and not ledger.sweep().concluded:
        raise InputError(f"{ledger.url}: this sweep has not finished; repeat `lcm tune` to finish it")
    page = run_page.write_report(resolve_run(url))
    return write_report(ledger) if ledger.exists else page


def good_trials(trials: Sequence[TrialRecord], margin: float) -> list[TrialRecord]:
    """The best quarter of all trials, and any other within `margin` of the best."""
    order = ranked(trials)
    limit = (order[0].objective or 0) + margin
    return [t for rank, t in enumerate(order) if rank < len(trials) / 4 or (t.objective or 0) <= limit]


def edge_frequencies(graphs: Sequence[Graph]) -> list[Frequency]:
    """How many of the graphs have each edge, most frequent first. Predicates take their names from the first."""
    best = graphs[0]
    counts: Counter[tuple[str, ...]] = Counter()
    examples: dict[tuple[str, ...], Edge] = {}
    for graph in graphs:
        names = compare_graphs(graph, best).predicates
        edges = [
            edge.model_copy(update={"predicate": names.get(edge.predicate, "other")}) if edge.predicate else edge
            for edge in graph.edges
        ]
        examples = {identify(edge): edge for edge in edges} | examples
        counts.update({identify(edge) for edge in edges})
    asserted = {identify(edge) for edge in best.edges}
    order = sorted(counts, key=lambda key: (-counts[key], key))
    return [Frequency(examples[key], counts[key], key in asserted) for key in order]


def write_report(ledger: Ledger) -> str:
    record, trials, settings = ledger.sweep(), ledger.trials(), RunFolder(ledger.url).settings()
    rows = pq.read_table(pa.BufferReader(storage.read(ledger.path("trials.parquet")))).to_pylist()
    good = good_trials(trials, record.margin)
    graphs = [RunFolder(ledger.run(t.trial)).graph() for t in good]
    with figures.style():
        pictures = {"graph": figures.svg(draw_graph(graphs[0])), "slices": figures.svg(_slices(record.space, trials))}
    return write_page(
        ledger.url,
        "sweep.html",
        sweep=record,
        rows=rows,
        best=good[0],
        first=trials[0],
        statuses=Counter(trial.status for trial in trials),
        good=len(good),
        frequencies=edge_frequencies(graphs),
        importances={_title(record.space, n): v for n, v in importances(record.space, settings, trials).items()},
        metrics=[name for name in SHOWN_METRICS if name in rows[0]],
        withheld=graphs[0].withheld,
        pictures=pictures,
    )


def _title(space: Space, name: str) -> str:
    return f"{name} × {DELTA}" if space.dimensions[name].times_delta else name


def _slices(space: Space, trials: Sequence[TrialRecord]) -> Figure:
    """The objective against each setting. A stopped trial shows the value at which it was stopped."""
    across = min(4, len(space.dimensions))
    down = math.ceil(len(space.dimensions) / across)
    figure = Figure(figsize=(2.75 * across, 2.3 * down), layout="constrained")
    groups: list[tuple[Sequence[TrialRecord], dict[str, Any]]] = [
        ([t for t in trials if t.status == "stopped"], {"facecolors": "none", "edgecolors": figures.MUTED}),
        (ranked(trials)[1:], {"color": figures.PALETTE[0]}),
        (ranked(trials)[:1], {"color": figures.PALETTE[2]}),
    ]
    for index, (name, dimension) in enumerate(space.dimensions.items()):
        axes = figure.add_subplot(down, across, index + 1)
        for members, look in (group for group in groups if group[0]):
            values = [t.changes[name] for t in members]
            places = [figures.short(str(value)) for value in values] if dimension.range.choices else values
            heights = np.array([t.interim if t.objective is None else t.objective for t in members])
            axes.scatter(places, heights, 26, **look)
        low, high = axes.dataLim.intervalx
        if dimension.range.log and 0 < 30 * low < high:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.set_title(name, loc="left")
        axes.tick_params(which="both", labelsize=8)
    return figure
