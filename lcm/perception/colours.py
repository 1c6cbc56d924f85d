"""Hue, saturation and brightness, with the circle of hues cut where the data has fewest."""

import torch
from torch import Tensor, nn

_BINS = 48  # Places at which the circle may be cut.
_GAP = 0.2  # The cut leaves red only for a hue that is this much rarer, so that an even circle keeps its usual origin.


class ColourWheel(nn.Module):
    cut: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("cut", torch.tensor(0.0))

    def forward(self, colours: Tensor) -> Tensor:
        """[..., 3] red, green and blue -> hue in turns from red, saturation and brightness."""
        hue, saturation, brightness = hsv(colours).unbind(-1)
        return torch.stack([(hue - self.cut) % 1 + self.cut, saturation, brightness], -1)

    def fit(self, colours: Tensor) -> None:
        """Cut in the widest gap, or at red if hues go all the way round."""
        cuts = torch.arange(_BINS).to(colours) / _BINS - 0.5
        away = ((hsv(colours)[:, :1] - cuts + 0.5) % 1 - 0.5).abs()
        crowding = (-away * _BINS).exp().sum(0)
        self.cut.copy_(cuts[crowding.argmin()] if crowding.min() < _GAP * crowding[_BINS // 2] else 0 * self.cut)


def hsv(colours: Tensor) -> Tensor:
    """[..., 3] red, green and blue -> hue in [0, 1), saturation and value, in the hexcone model (Smith, 1978)."""
    brightness, largest = colours.max(-1, keepdim=True)
    chroma = brightness - colours.amin(-1, keepdim=True)
    lean = (colours.roll(-1, -1) - colours.roll(1, -1)).gather(-1, largest) / chroma.clamp_min(1e-6)
    return torch.cat([((2 * largest + lean) / 6) % 1, chroma / brightness.clamp_min(1e-6), brightness], -1)
