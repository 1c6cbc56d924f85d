"""Pieces of the kind in DeepMind's Tetrominoes: three bevelled pieces in six colours on black, 35 pixels square."""

import numpy as np

from lcm.graph import Graph
from lcm.worlds.world import Drawn

SIDE = 35
COLOURS = [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1)]
BEVEL = np.array([[191, 255, 255, 255, 223], *[[127, 159, 159, 159, 191]] * 3, [95, 63, 63, 63, 127]])
_FREE = ([[1, 1, 1, 1]], [[1, 1], [1, 1]], [[1, 1, 1], [0, 1, 0]], [[1, 1, 1], [1, 0, 0]], [[1, 1, 0], [0, 1, 1]])
PIECES = sorted(
    {
        tuple(map(tuple, np.rot90(side, turns).tolist()))
        for piece in _FREE
        for side in (np.array(piece), np.fliplr(piece))
        for turns in range(4)
    }
)


class Tetrominoes:
    splits: tuple[str, ...] = ("train",)
    graph = Graph(attributes=[])

    def draw(self, generator: np.random.Generator, split: str) -> Drawn:
        image, mask = np.zeros((SIDE, SIDE, 3), np.uint8), np.zeros((SIDE, SIDE), np.uint8)
        labels: list[int] = []
        while len(labels) < 3:
            label = int(generator.integers(len(PIECES)))
            piece = np.kron(PIECES[label], BEVEL)
            down, across = np.nonzero(piece)
            top, left = generator.integers(SIDE + 1 - np.array(piece.shape))
            if not mask[down + top, across + left].any():
                labels.append(label)
                mask[down + top, across + left] = len(labels)
                image[down + top, across + left] = piece[down, across, None] * generator.choice(COLOURS)
        return Drawn({"objects": [{"label": f"piece{label}", "attributes": {}} for label in labels]}, image, mask)
