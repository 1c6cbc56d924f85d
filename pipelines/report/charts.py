"""The Jacobian of a scene, and the training curves."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pipelines.report.exhibits import Jacobian
from pipelines.report.figures import INK, MUTED, PALETTE, SCOPE_COLOURS, short

BOOKKEEPING = {"format", "stage", "step", "seconds", "waited"}
POINTS = 400
"""Most points per stage of a curve."""


def draw_jacobian(jacobian: Jacobian) -> Figure:
    """A heat map in blocks, with a diamond in the colour of its scope on each entry that is an edge."""
    entries, owners = np.array(jacobian.entries), np.array(jacobian.owners)
    size = len(owners)
    side = min(max(3.6, 0.24 * size), 12)
    figure = Figure(figsize=(side + 0.9, side))
    axes = figure.subplots()
    edges = np.arange(size + 1) - 0.5
    mesh = axes.pcolormesh(edges, edges, entries, cmap="RdGy_r", vmin=-1.5, vmax=1.5, alpha=0.75, linewidth=0)
    axes.set(aspect="equal", ylim=(size - 0.5, -0.5), xlabel="cause z", ylabel="noise s of the effect")
    off_diagonal = entries * (1 - np.eye(size))
    effects, causes = off_diagonal.nonzero()
    own, shared = owners[causes] == owners[effects], owners[causes] < 0
    between = np.where(own, "object", "relation")
    scopes = np.where(shared, "scene", between)
    cell = (0.42 * 72 * 0.77 * side / size) ** 2
    axes.scatter(
        causes, effects, cell, [SCOPE_COLOURS[scope] for scope in scopes], marker="D", edgecolors="white", lw=0.6
    )
    names = [short(name, 16) for name in jacobian.attributes]
    axes.set_xticks(range(size), names, rotation=90, size=7.5)
    axes.set_yticks(range(size), names, size=7.5)
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color=INK, linewidth=0.7)
    start = 0
    for owner, members in groupby(jacobian.owners):
        end = start + len(list(members))
        axes.axhline(end - 0.5, color=INK, linewidth=0.7)
        axes.axvline(end - 0.5, color=INK, linewidth=0.7)
        title = "scene" if owner < 0 else f"object {owner}"
        axes.text((start + end - 1) / 2, -0.8, title, ha="center", color=MUTED, size=8)
        start = end
    figure.colorbar(mesh, ax=axes, shrink=0.5, extend="both", ticks=[-1, 0, 1]).outline.set_visible(False)
    return figure


def stage_colours(rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(row["stage"] for row in rows), PALETTE, strict=False))


def draw_curves(rows: Sequence[Mapping[str, Any]]) -> Figure | None:
    """A panel for each term of `metrics.jsonl`, with a colour for each stage."""
    terms = list(dict.fromkeys(name for row in rows for name in row if name not in BOOKKEEPING))
    if not terms:
        return None
    across, down, colours = 4, math.ceil(len(terms) / 4), stage_colours(rows)
    figure = Figure(figsize=(11, 2.05 * down))
    figure.subplots_adjust(0.05, 0.1, 0.99, 0.92, wspace=0.3, hspace=0.5)
    for index, term in enumerate(terms):
        axes = figure.add_subplot(down, across, index + 1)
        axes.set_title(term, loc="left")
        logged = [row for row in rows if row.get(term) is not None and math.isfinite(row[term])]
        for stage, members in groupby(logged, key=lambda row: row["stage"]):
            points = np.array([(row["step"], row[term]) for row in members])
            points = points[:: math.ceil(len(points) / POINTS)]
            axes.plot(*points.T, color=colours[stage], linewidth=1.2, marker="." if len(points) < 4 else "")
        values = [row[term] for row in logged]
        if values and max(values) / 1e8 < 100 * min(values) < max(values):
            axes.set_yscale("log")
            axes.minorticks_off()
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.tick_params(labelsize=8)
    return figure
