"""A family of flat worlds whose shapes, palette, background and graph are drawn from a seed."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lcm.graph import Edge, Graph
from lcm.worlds.canvas import Canvas, Field, colour
from lcm.worlds.staged import Picture, Role, StagedWorld, Values

CURVES: tuple[Callable[[float], float], ...] = (
    lambda cause: cause,
    lambda cause: math.tanh(2.5 * cause),
    lambda cause: math.cos(2.2 * cause),
)
SIZE, SIZE_SPREAD = 0.08, 0.02
CONTACT_NOISE = 0.012


class Outline:
    """A random star-shaped outline, perhaps with a hole, whose bounding box is centred and reaches 1."""

    def __init__(self, generator: np.random.Generator, lobes: int) -> None:
        turn = np.linspace(-np.pi, np.pi, 180)
        radii = 1 + generator.uniform(0.15, 0.3) * np.cos(lobes * turn + generator.uniform(0, 2 * np.pi))
        radii += generator.uniform(0, 0.12) * np.cos(2 * turn + generator.uniform(0, 2 * np.pi))
        points = radii * np.stack([np.cos(turn), np.sin(turn)])
        reach = np.ptp(points, axis=1).max() / 2
        self.turn, self.radii = turn, radii / reach
        self.middle = ((points.max(1) + points.min(1)) / (2 * reach)).tolist()
        self.hole = generator.uniform(0.3, 0.4) if generator.random() < 0.3 else -1.0

    def __call__(self, across: Field, down: Field, size: float) -> Field:
        across, down = across + self.middle[0] * size, down + self.middle[1] * size
        away = np.sqrt(across**2 + down**2)
        edge = np.interp(np.arctan2(down, across), self.turn, self.radii).astype(np.float32)
        return np.maximum(away - size * edge, self.hole * size - away)


class Sprites(StagedWorld):
    """3 to 5 shapes, 2 to 6 objects, and two predicates that put an object at some bearing from its parent.

    Seeds take turns at a light, a dark and a textured background, and `light` tilts its brightness. Lengths are in
    image widths; `x` and `y` (down) are the middle of the bounding box and `size` is half its longer side.
    """

    def __init__(self, seed: int = 0) -> None:
        generator = np.random.default_rng([seed, 0x5F])
        lobes = generator.permutation(np.arange(1, 7))[: generator.integers(3, 6)].tolist()
        self.outlines = {f"shape{index}": Outline(generator, count) for index, count in enumerate(lobes)}
        self.most = int(generator.integers(4, 7))
        self.hue, self.saturation = generator.uniform(0.35, 0.65), generator.uniform(0.6, 1)
        self.brightness = generator.uniform(0.75, 1)
        self.ground, self.tilt = _ground(generator, seed % 3)

        bearings = np.pi / 4 * (generator.integers(8) + np.array([0, generator.integers(2, 4)]))
        self.offsets = {
            f"r{index}": {"x": round(math.cos(at), 6), "y": round(math.sin(at), 6)} for index, at in enumerate(bearings)
        }
        links = [("size", "hue"), ("x", "hue"), ("y", "hue"), ("light", "hue"), ("light", "size")]
        chosen = [links[generator.integers(3)], *(link for link in links if generator.random() < 0.4)]
        self.curves = {
            link: (CURVES[generator.integers(len(CURVES))], float(generator.choice([-1, 1])))
            for link in sorted(set(chosen))
        }
        edges = [Edge(cause=c, effect=e, scope="scene" if c == "light" else "object") for c, e in self.curves]
        edges += [
            Edge(cause=cause, effect=axis, scope="relation", predicate=name)
            for name, offset in self.offsets.items()
            for axis, step in offset.items()
            for cause in ((axis, "size") if step else (axis,))
        ]
        self.graph = Graph(
            attributes=["size", "x", "y", "hue"], scene_attributes=["light"], predicates=[*self.offsets], edges=edges
        )

    def cast(self, generator: np.random.Generator, split: str) -> list[Role]:
        roles: list[Role] = []
        places: list[tuple[int, str]] = []
        for index in range(generator.integers(2, self.most + 1)):
            label = f"shape{generator.integers(len(self.outlines))}"
            if places and generator.random() < 0.65:
                roles.append(Role(label, *places.pop(generator.integers(len(places)))))
            else:
                roles.append(Role(label))
                places += [(index, predicate) for predicate in self.offsets]
        return roles

    def noise(self, generator: np.random.Generator, name: str, predicate: str | None) -> float:
        if name in ("x", "y"):
            if predicate is not None:
                return generator.normal(0, CONTACT_NOISE)
            steps = [0.0, *(2 * SIZE * offset[name] for offset in self.offsets.values())]
            return generator.uniform(0.08 - min(steps), 0.92 - max(steps))
        middle, spread = {"light": (0, 1), "size": (SIZE, SIZE_SPREAD), "hue": (self.hue, 0.12)}[name]
        return middle + spread * generator.uniform(-1, 1)

    def own_shift(self, name: str, own: Values, scene: Values) -> float:
        causes = {**scene, **own}
        scales = {"light": (0, 1), "size": (SIZE, SIZE_SPREAD), "x": (0.5, 0.4), "y": (0.5, 0.4)}
        terms = [
            sign * curve((causes[cause] - scales[cause][0]) / scales[cause][1])
            for (cause, effect), (curve, sign) in self.curves.items()
            if effect == name
        ]
        return sum(terms) * (0.01 if name == "size" else 0.18 / max(2, len(terms)))

    def parent_shift(self, name: str, predicate: str, parent: Values) -> float:
        return parent[name] + 2 * parent["size"] * self.offsets[predicate][name] if name in ("x", "y") else 0.0

    def render(self, labels: Sequence[str], objects: Sequence[Values], scene: Values) -> Picture:
        canvas = Canvas()
        canvas.colours += self.ground + scene["light"] * self.tilt
        for index in sorted(range(len(objects)), key=lambda index: -objects[index]["size"]):
            own = objects[index]
            distance = self.outlines[labels[index]](canvas.x - own["x"], canvas.y - own["y"], own["size"])
            canvas.paint(index, canvas.cover(distance), colour(own["hue"], self.saturation, self.brightness))
        return canvas.finish()


def _ground(generator: np.random.Generator, style: int) -> tuple[Field, Field]:
    """A background [3, H, W] that is light, dark or textured, and what a unit of light adds to it."""
    canvas = Canvas()

    def wave(cycles: float) -> Field:
        angle, phase = generator.uniform(0, 2 * np.pi, 2).tolist()
        return np.sin(2 * np.pi * cycles * (canvas.x * math.cos(angle) + canvas.y * math.sin(angle)) + phase)

    ground = colour(generator.random(), generator.uniform(0, 0.25), (0.85, 0.14, 0.5)[style]) + 0.03 * wave(0.7)
    for _ in range(4 if style == 2 else 0):
        ground = ground + 0.12 * colour(generator.random(), 0.5, 1) * wave(generator.uniform(2, 12))
    return ground, 0.08 * wave(0.4)
