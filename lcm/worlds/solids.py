"""The tabletop's cubes, pyramids and tori as shaded solids in three dimensions, with cast shadows."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lcm.graph import Graph
from lcm.worlds.canvas import Canvas, Field, colour
from lcm.worlds.staged import RESTS, Picture, Values
from lcm.worlds.tabletop import Tabletop
from lcm.worlds.world import Drawn

TILT, SUN_HEIGHT, TURN = math.radians(30), math.radians(50), math.radians(25)
HALF = 0.85  # Half the height of each solid, in units of its size.
_TEXELS, _SPAN = 128, 1.6  # A depth map's resolution, and half its side in units of size.
_FAR = 1e3


class Solids(Tabletop):
    """The tabletop's layout, seen obliquely from above. `x` and `y` are where a solid's centre appears.

    `light` is the sun's bearing, and shows only in shading and in the shadows that fall on the table and on other
    solids. Height is no attribute: a solid stands on the table, or on the one that it rests on.
    """

    rise = HALF * math.cos(TILT)
    graph = Graph(
        attributes=["size", "x", "y", "hue"],
        scene_attributes=["light"],
        predicates=Tabletop.graph.predicates,
        edges=[edge for edge in Tabletop.graph.edges if edge.effect != "shadow"],
    )

    def picture(self, truth: dict[str, Any]) -> Drawn:
        objects = [entry["attributes"] for entry in truth["objects"]]
        supports = {link["subject"]: link["object"] for link in truth["relations"] if link["predicate"] == RESTS}

        def top(index: int | None) -> float:
            return 0.0 if index is None else top(supports.get(index)) + 2 * HALF * objects[index]["size"]

        placed = [{**own, "height": top(index) - HALF * own["size"]} for index, own in enumerate(objects)]
        return Drawn(truth, *self.render([entry["label"] for entry in truth["objects"]], placed, truth["scene"]))

    def render(self, labels: Sequence[str], objects: Sequence[Values], scene: Values) -> Picture:
        """`objects` also give the `height` of each centre. Drawn at twice the size, then averaged."""
        fine, camera, bearing = Canvas(128), _view(0.0, TILT), scene["light"]
        sun = _view(bearing, SUN_HEIGHT)
        depth = np.broadcast_to(-fine.y / math.tan(TILT), fine.mask.shape).copy()
        albedo, facing = np.zeros_like(fine.colours) + colour(0.1, 0.08, 0.85), np.full_like(depth, -sun[2, 2])
        centres = []
        for index, (label, own) in enumerate(zip(labels, objects, strict=True)):
            away = -(own["height"] + own["y"] * math.cos(TILT)) / math.sin(TILT)
            centres.append(np.array([own["x"], own["y"], away], np.float32))
            rows, columns = _texel((fine.y - own["y"]) / own["size"]), _texel((fine.x - own["x"]) / own["size"])
            depths, normals = _trace(label, 0.0, TILT)
            surface = away + own["size"] * depths[rows[:, 0]][:, columns[0]]
            down, across = np.nonzero(surface < depth)
            depth[down, across], fine.mask[down, across] = surface[down, across], index + 1
            facing[down, across] = normals[rows[down, 0], columns[0, across]] @ -sun[2]
            albedo[:, down, across] = colour(own["hue"], 0.8, 0.95)[:, 0]

        to_sun = sun @ camera.T
        points = to_sun @ np.stack(np.broadcast_arrays(fine.x, fine.y, depth)).reshape(3, -1)
        for index, (label, own, centre) in enumerate(zip(labels, objects, centres, strict=True)):
            right, down, away = (points - (to_sun @ centre)[:, None]) / own["size"]
            behind = away > _trace(label, round(bearing, 1), SUN_HEIGHT)[0][_texel(down), _texel(right)]
            facing[behind.reshape(depth.shape) & (fine.mask != index + 1)] = 0

        canvas, lit = Canvas(), albedo * (0.5 + 0.5 * facing.clip(0))
        canvas.colours += sum(lit[:, row::2, column::2] for row in (0, 1) for column in (0, 1)) / 4
        corners = np.sort([fine.mask[row::2, column::2] for row in (0, 1) for column in (0, 1)], axis=0)
        canvas.mask = np.where(corners[2] == corners[3], corners[2], corners[1])  # the commonest of the four
        return canvas.finish()


def _view(bearing: float, steepness: float) -> Field:
    """Rows: right, down and forward, for an eye that looks down at the table, whose z is up."""
    right = np.array([math.cos(bearing), -math.sin(bearing), 0])
    forward = np.array([math.sin(bearing), math.cos(bearing), -math.tan(steepness)]) * math.cos(steepness)
    return np.stack([right, np.cross(forward, right), forward]).astype(np.float32)


def _texel(offset: Field) -> np.ndarray:
    return ((offset / _SPAN + 1) * (_TEXELS / 2)).clip(0, _TEXELS - 1).astype(np.intp)


def _distance(label: str, points: Field) -> Field:
    """[..., 3] -> a lower bound of the signed distance to a solid of size 1."""
    x, y, z = np.moveaxis(points @ _view(TURN, 0.0)[[0, 2, 1]].T, -1, 0) * np.array([1, 1, -1])[:, None, None]
    square = np.maximum(np.abs(x), np.abs(y))
    if label == "cube":
        return np.maximum(square, np.abs(z)) - HALF
    if label == "pyramid":
        return np.maximum((2 * square + z - HALF) / 5**0.5, -HALF - z)
    return np.hypot(np.hypot(x, z) - 0.7 * HALF, y) - 0.3 * HALF


@cache
def _trace(label: str, bearing: float, steepness: float) -> tuple[Field, Field]:
    """The depth [T, T] and the normal [T, T, 3] that parallel rays meet, by sphere tracing."""
    right, down, forward = _view(bearing, steepness)
    offsets = ((np.arange(_TEXELS, dtype=np.float32) + 0.5) * (2 / _TEXELS) - 1)[:, None] * _SPAN
    points = (offsets * down)[:, None] + offsets * right - 2 * forward
    for _ in range(40):
        gap = _distance(label, points)
        points = points + np.minimum(gap, 1)[..., None] * forward
    normals = np.stack(
        [_distance(label, points + step) - _distance(label, points - step) for step in 0.02 * np.eye(3)], -1
    )
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-9
    return np.where(gap < 0.01, points @ forward, _FAR).astype(np.float32), normals.astype(np.float32)
