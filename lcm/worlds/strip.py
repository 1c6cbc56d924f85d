"""The diagonal-strip benchmark of Wiedemer et al.: in training, the two sprites of a scene are nearly alike."""

import numpy as np

from lcm.graph import Graph
from lcm.worlds.canvas import Canvas, colour, square, triangle
from lcm.worlds.world import Drawn

SHAPES = {"triangle": triangle, "square": square}
RANGES = {"x": (0.1, 0.9), "y": (0.2, 0.8), "size": (0.06, 0.14), "hue": (0.05, 0.95)}
STRIP = 0.177
APART = 0.2


class Strip:
    """Factors x, y, size, hue and shape, each in [0, 1]. There is one such world, whatever the seed.

    In `train`, the sprites' factors differ by at most `STRIP`, and then the second x moves by a half, modulo 1.
    In `unseen`, some factor differs by more, and the centres are `APART`. This is a test of perception: both splits
    come from rejection, so `graph` asserts nothing.
    """

    splits = ("train", "unseen")
    graph = Graph(attributes=[*RANGES], withheld="the strip's dependences come from rejection, not from mechanisms")

    def __init__(self, seed: int = 0) -> None:
        self.low, self.high = np.array(list(RANGES.values())).T

    def draw(self, generator: np.random.Generator, split: str) -> Drawn:
        factors = generator.permutation(self._inside(generator) if split == "train" else self._outside(generator))
        canvas, objects = Canvas(), []
        for index, (values, shape) in enumerate(zip(self._values(factors), factors[:, -1], strict=True)):
            own, label = dict(zip(RANGES, values.tolist(), strict=True)), [*SHAPES][int(shape > 0.5)]
            distance = SHAPES[label](canvas.x - own["x"], canvas.y - own["y"], own["size"])
            canvas.paint(index, canvas.cover(distance), colour(own["hue"], 1, 1))
            objects.append({"label": label, "attributes": own})
        return Drawn({"objects": objects, "scene": {}, "relations": []}, *canvas.finish())

    def _values(self, factors: np.ndarray) -> np.ndarray:
        return self.low + factors[:, :-1] * (self.high - self.low)

    def _inside(self, generator: np.random.Generator) -> np.ndarray:
        factors = generator.random((2, len(RANGES) + 1))
        while (far := np.abs(factors[0] - factors[1]) > STRIP).any():
            factors[:, far] = generator.random((2, far.sum()))
        factors[1, 0] = (factors[1, 0] + 0.5) % 1
        return factors

    def _outside(self, generator: np.random.Generator) -> np.ndarray:
        while True:
            factors = generator.random((2, len(RANGES) + 1))
            gaps = np.abs(factors[0] - [(factors[1, 0] + 0.5) % 1, *factors[1, 1:]])
            if gaps.max() > STRIP and np.hypot(*np.diff(self._values(factors), axis=0)[0, :2]) >= APART:
                return factors
