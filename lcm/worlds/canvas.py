"""Anti-aliased drawing from signed distances. Lengths are in image widths, and y points down."""

import colorsys

import numpy as np
from numpy.typing import NDArray

from lcm.worlds.staged import Picture

Field = NDArray[np.floating]


class Canvas:
    """A square image and its mask, painted from back to front."""

    def __init__(self, side: int = 64) -> None:
        self.side = side
        self.x = ((np.arange(side, dtype=np.float32) + 0.5) / side)[None, :]
        self.y = self.x.T
        self.colours = np.zeros((3, side, side), np.float32)
        self.mask = np.zeros((side, side), np.uint8)

    def cover(self, distance: Field, blur: float = 1.0) -> Field:
        """The share of each pixel inside a shape, from its signed distance. The edge is `blur` pixels wide."""
        return np.minimum(np.maximum(0.5 - distance * (self.side / blur), 0), 1)

    def paint(self, index: int, cover: Field, colours: Field) -> None:
        self.colours += cover * (colours - self.colours)
        self.mask[cover > 0.5] = index + 1

    def finish(self) -> Picture:
        return np.ascontiguousarray(
            (self.colours.clip(0, 1) * 255 + 0.5).astype(np.uint8).transpose(1, 2, 0)
        ), self.mask


def colour(hue: float, saturation: float, value: float) -> Field:
    """Red, green and blue, with shape [3, 1, 1]."""
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value), np.float32)[:, None, None]


def square(across: Field, down: Field, size: float) -> Field:
    return np.maximum(np.abs(across), np.abs(down)) - size


def triangle(across: Field, down: Field, size: float) -> Field:
    """Apex up, filling the square of half-width `size`."""
    return np.maximum((2 * np.abs(across) - down - size) / 5**0.5, down - size)


def ring(across: Field, down: Field, size: float) -> Field:
    return np.abs(np.sqrt(across**2 + down**2) - 0.7 * size) - 0.3 * size
