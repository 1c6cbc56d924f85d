"""What all figures share: colours, type, and turning a figure into a file."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import imagecodecs
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pipelines.text import printable

INK, MUTED, RULE, WRONG = "#1f2733", "#687385", "#d9dee6", "#d1382f"
PALETTE = ("#3b75c4", "#e8913a", "#3a9e6f", "#9467bd", "#d4629c", "#27a5b8", "#b59a1d", "#8c6450", "#7d8ba1", "#83b838")
SCOPE_COLOURS = {"object": "#3b75c4", "scene": "#c9861a", "relation": "#2c9467"}

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A `$` in a user's name is a dollar sign.
    "text.usetex": False,
    "svg.fonttype": "none",  # The browser sets the text, in any script.
    "svg.hashsalt": "lcm",
    "font.family": "sans-serif",
    "font.size": 9,
    "text.color": INK,
    "axes.titlesize": 10,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}


@contextmanager
def style() -> Iterator[None]:
    """Figures are made and saved inside this."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def short(text: str, length: int = 20) -> str:
    """The text as a label, cut in the middle if it is long."""
    text = printable(text)
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def encode_picture(pixels: NDArray) -> str:
    """[H, W, 3 or 4], as bytes or from 0 to 1 → a PNG file in base 64."""
    levels = pixels if pixels.dtype == np.uint8 else (255 * pixels.clip(0, 1)).round()
    return base64.b64encode(imagecodecs.png_encode(np.ascontiguousarray(levels, np.uint8))).decode()


def encode_photograph(pixels: NDArray[np.uint8]) -> str:
    """[H, W, 3] → a JPEG file in base 64, which is a tenth of the size of a PNG file."""
    return base64.b64encode(imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels), level=85)).decode()


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=150, bbox_inches="tight", facecolor="white")
    return file.getvalue()


def svg(figure: Figure) -> str:
    """The figure in base 64, for an `img` element, inside which nothing can run."""
    file = io.BytesIO()
    figure.savefig(file, format="svg", bbox_inches="tight", transparent=True, metadata={"Date": None})
    return base64.b64encode(file.getvalue()).decode()
