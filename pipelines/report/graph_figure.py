"""The attribute graph: a ring for the edges within an object, and two columns for each predicate."""

import math
import os
from collections import Counter
from collections.abc import Collection, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text

from lcm.graph import Edge, Graph
from pipelines.report.figures import MUTED, SCOPE_COLOURS, WRONG, png, short

CROWD = 24
"""Attributes beyond which those without an edge are left out."""
COLUMN, ROW = 2.5, 0.36
"""Inches per predicate, and per attribute under it."""


def graph_png(graph: Graph) -> bytes:
    """A letter that no installed font has is spelt by its code point: it would be drawn as a box like any other."""
    lacking, families = set("".join(graph.attributes + graph.scene_attributes)), []
    fonts = [fontManager.findfont(FontProperties()), *sorted(entry.fname for entry in fontManager.ttflist)]
    for font in map(FT2Font, filter(os.path.exists, dict.fromkeys(fonts))):
        covered = {letter for letter in lacking if font.get_char_index(ord(letter))}
        if covered and not font.family_name.startswith("Last Resort"):  # That font has a box for every letter.
            families.append(font.family_name)
            lacking -= covered
        if not any(map(str.isprintable, lacking)):
            break
    with matplotlib.rc_context({"font.family": ["sans-serif", *families]}):
        return png(draw_graph(graph, lacking=lacking))


def captions(names: Sequence[str], length: int, lacking: Collection[str] = ()) -> dict[str, str]:
    """Each name cut to `length`, with `lacking` letters as code points. Those that are then alike get their number."""
    cut = {name: short("".join(ascii(c)[1:-1] if c in lacking else c for c in name), length) for name in names}
    times = Counter(cut.values())
    return {name: text + f" ({number})" * (times[text] > 1) for number, (name, text) in enumerate(cut.items(), 1)}


def draw_graph(
    graph: Graph, wrong: Collection[Edge] = (), order: Sequence[str] = (), lacking: Collection[str] = ()
) -> Figure:
    """`wrong` edges are red. Attributes and predicates come in `order`, so that two graphs can be drawn alike."""
    names = [*graph.attributes, *graph.scene_attributes, *(end for e in graph.edges for end in (e.cause, e.effect))]
    wide, narrow = (captions(names, length, lacking) for length in (20, 12))
    rank = {name: index for index, name in enumerate(order)}
    attributes = sorted(graph.attributes, key=lambda name: rank.get(name, len(rank)))
    scene_attributes = sorted(graph.scene_attributes)
    if len(attributes) + len(scene_attributes) > CROWD:
        used = {name for edge in graph.edges for name in (edge.cause, edge.effect)}
        attributes, scene_attributes = ([n for n in names if n in used] for names in (attributes, scene_attributes))
    relations: dict[str, list[Edge]] = {}
    for edge in graph.edges:
        if edge.scope == "relation":
            relations.setdefault(edge.predicate or "", []).append(edge)

    count = len(attributes) + len(scene_attributes)
    width = min(max(5.0, 0.36 * count), 24)
    ring_height = 0.72 * width if count > 7 else 2.9
    across = int(width // COLUMN)
    longest = max((len(_involved(edges, attributes)) for edges in relations.values()), default=0)
    panel_height = ROW * (longest + 2.2)
    height = ring_height + panel_height * math.ceil(len(relations) / across)
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()

    title = "No graph is asserted" if graph.withheld else "Within an object" if count else "No edges"
    axes.text(width / 2, 0.12, title, ha="center", va="center", color=MUTED)
    boxes = {}
    nodes = [*(("scene", name) for name in scene_attributes), *(("object", name) for name in attributes)]
    for index, (scope, name) in enumerate(nodes):
        angle = 2 * math.pi * index / count
        x = width / 2 + (width / 2 - 0.8) * math.sin(angle)
        y = ring_height / 2 + 0.1 - (ring_height / 2 - 0.45) * math.cos(angle)
        boxes[scope, name] = _box(axes, x, y, wide[name], scope)
    for edge in graph.edges:
        cause = boxes.get((edge.scope, edge.cause))
        effect = boxes.get(("object", edge.effect)) or boxes.get(("scene", edge.effect))
        if cause is not None and effect is not None:
            (x, y), (u, v) = cause.get_position(), effect.get_position()
            turn = (u - x) * (ring_height / 2 - y) - (v - y) * (width / 2 - x)  # Inwards, away from other boxes.
            _arrow(axes, cause, effect, edge, edge in wrong, bend=math.copysign(0.12, turn))

    for index, predicate in enumerate(sorted(relations, key=lambda name: (rank.get(name, len(rank)), name))):
        edges = relations[predicate]
        centre = width * (index % across + 0.5) / min(across, len(relations))
        top = ring_height + panel_height * (index // across) + ROW / 2
        axes.text(centre, top, f"Relation {short(predicate)}", ha="center", va="center", color=MUTED)
        causes: dict[str, Text] = {}
        effects: dict[str, Text] = {}
        for side, x, title in ((causes, centre - 0.7, "object"), (effects, centre + 0.7, "subject")):
            axes.text(x, top + 0.7 * ROW, title, ha="center", va="center", color=MUTED, size=7.5)
            for row, name in enumerate(_involved(edges, attributes)):
                side[name] = _box(axes, x, top + ROW * (row + 1.5), narrow[name], "object")
        for edge in edges:
            _arrow(axes, causes[edge.cause], effects[edge.effect], edge, edge in wrong, bend=0)
    return figure


def _involved(edges: Sequence[Edge], order: Sequence[str]) -> list[str]:
    names = {name for edge in edges for name in (edge.cause, edge.effect)}
    return [name for name in order if name in names] + sorted(names - set(order))


def _box(axes: Axes, x: float, y: float, caption: str, scope: str) -> Text:
    face = "#fdf3e0" if scope == "scene" else "#eef3fb"
    frame = {"boxstyle": "round,pad=0.35,rounding_size=0.7", "fc": face, "ec": SCOPE_COLOURS[scope], "lw": 0.8}
    return axes.text(x, y, caption, ha="center", va="center", bbox=frame, zorder=2)


def _arrow(axes: Axes, cause: Text, effect: Text, edge: Edge, wrong: bool, bend: float) -> None:
    """Drawn after the boxes, whose outlines are known only then."""
    arrow = FancyArrowPatch(
        cause.get_position(),
        effect.get_position(),
        patchA=cause.get_bbox_patch(),
        patchB=effect.get_bbox_patch(),
        arrowstyle="-|>" if edge.oriented else "-",
        linestyle="-" if edge.oriented else (0, (3, 2)),
        connectionstyle=f"arc3,rad={bend}",
        mutation_scale=11,
        linewidth=0.9 + 0.9 * min(abs(edge.strength), 1),
        color=WRONG if wrong else SCOPE_COLOURS[edge.scope],
        zorder=3,
    )
    axes.add_artist(arrow)
