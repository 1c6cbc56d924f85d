"""Cubes, pyramids and tori that stand free, rest on or lean on each other, lit by a lamp on the left."""

import math
from collections.abc import Sequence

import numpy as np

from lcm.graph import Edge, Graph
from lcm.worlds.canvas import Canvas, Field, colour, ring, square, triangle
from lcm.worlds.staged import LEANS, RESTS, Picture, Role, StagedWorld, Values

SHAPES = {"cube": square, "pyramid": triangle, "torus": ring}
LABELS = tuple(SHAPES)
TALLEST = 3
UNIFORM = {"light": (-1.0, 1.0), "size": (0.06, 0.11), "x": (0.11, 0.69), "y": (0.5, 0.96), "hue": (0.2, 0.6)}
SHADOW_NOISE = 0.013
CONTACT_NOISE = {(RESTS, "x"): 0.015, (RESTS, "y"): 0.012, (LEANS, "x"): 0.012, (LEANS, "y"): 0.012}


class Tabletop(StagedWorld):
    """`x`, `y` (the centre, y down), `size` (half the width) and `shadow` (its length) are in image widths.

    `light` is the lamp's height. The seed picks, for each label, the label that never rests on it in `train`;
    in `unseen`, every scene has a stack and every stack is of that kind. Labels have no effect on attributes.
    """

    splits = ("train", "unseen")
    rise = 1.0
    """How far above its foot an object's centre appears, in units of its size."""
    graph = Graph(
        attributes=["size", "x", "y", "hue", "shadow"],
        scene_attributes=["light"],
        predicates=[RESTS, LEANS],
        edges=[
            *(Edge(cause="size", effect=effect, scope="object") for effect in ("y", "hue", "shadow")),
            Edge(cause="x", effect="shadow", scope="object"),
            *(Edge(cause="light", effect=effect, scope="scene") for effect in ("hue", "shadow")),
            *(
                Edge(cause=cause, effect=effect, scope="relation", predicate=predicate)
                for predicate in (RESTS, LEANS)
                for cause, effect in (("x", "x"), ("y", "y"), ("size", "y"))
            ),
            Edge(cause="size", effect="x", scope="relation", predicate=LEANS),
        ],
    )

    def __init__(self, seed: int = 0) -> None:
        above = np.roll(LABELS, 1 + seed % 2).tolist()
        self.never_on = dict(zip(LABELS, above, strict=True))

    def cast(self, generator: np.random.Generator, split: str) -> list[Role]:
        roles: list[Role] = []
        places: list[tuple[int, str, int]] = []  # parent, predicate, and the height that a child there has
        for index in range(generator.integers(2, 5)):
            labels = LABELS
            parent, predicate, height = None, None, 1
            if split == "unseen" and index == 1:
                parent, predicate, height = places.pop(0)
            elif places and generator.random() < 0.7:
                parent, predicate, height = places.pop(generator.integers(len(places)))
            if parent is not None and predicate == RESTS:
                unseen = self.never_on[roles[parent].label]
                labels = tuple(label for label in LABELS if (label == unseen) == (split == "unseen"))
            roles.append(Role(labels[generator.integers(len(labels))], parent, predicate))
            if predicate != LEANS and height < TALLEST:
                places.append((index, RESTS, height + 1))
            if predicate is None:
                places.append((index, LEANS, 1))
        return roles

    def noise(self, generator: np.random.Generator, name: str, predicate: str | None) -> float:
        if name == "shadow":
            return generator.normal(0, SHADOW_NOISE)
        if predicate is not None and (predicate, name) in CONTACT_NOISE:
            return generator.normal(0, CONTACT_NOISE[predicate, name])
        return generator.uniform(*UNIFORM[name])

    def own_shift(self, name: str, own: Values, scene: Values) -> float:
        if name == "y":
            return -self.rise * own["size"]
        if name == "hue":
            return 0.1 * math.tanh((own["size"] - 0.085) / 0.012) + 0.1 * scene["light"]
        if name == "shadow":
            return 0.03 + 5.5 * own["size"] ** 2 + 0.07 * own["x"] ** 2 - 0.028 * math.tanh(1.5 * scene["light"])
        return 0.0

    def parent_shift(self, name: str, predicate: str, parent: Values) -> float:
        if name == "x":
            return parent["x"] + (parent["size"] + 0.07 if predicate == LEANS else 0.0)
        if name == "y":
            return parent["y"] + self.rise * parent["size"] * (1 if predicate == LEANS else -1)
        return 0.0

    def render(self, labels: Sequence[str], objects: Sequence[Values], scene: Values) -> Picture:
        canvas = Canvas()
        glow = np.exp(-(canvas.x**2) / 0.3) * np.exp(-((canvas.y - 0.5 + 0.4 * scene["light"]) ** 2) / 0.1)
        canvas.colours += colour(0.6, 0.06, 0.66) + glow * colour(0.12, 0.4, 0.3)
        for label, own in zip(labels, objects, strict=True):
            across, down = canvas.x - own["x"] - 0.8 * own["shadow"], canvas.y - own["y"] + 0.6 * own["shadow"]
            canvas.colours *= 1 - 0.3 * canvas.cover(SHAPES[label](across, down, own["size"]), blur=2)
        for index in sorted(range(len(objects)), key=lambda index: objects[index]["y"] + objects[index]["size"]):
            label, own = labels[index], objects[index]
            across, down = canvas.x - own["x"], canvas.y - own["y"]
            distance = SHAPES[label](across, down, own["size"])
            lit = _facets(label, canvas, across, down, own["size"])
            canvas.paint(index, canvas.cover(distance), colour(own["hue"], 0.8, 0.92) * lit)
        return canvas.finish()


def _facets(label: str, canvas: Canvas, across: Field, down: Field, size: float) -> Field:
    """How bright each part of a shape is: the sides away from the lamp are darker."""
    if label == "cube":
        return 1 - 0.22 * canvas.cover(0.5 * size - across)
    if label == "pyramid":
        return 1 - 0.22 * canvas.cover(0.15 * (down + size) - across)
    return 0.89 - 0.11 * across / size
