"""From images to what the networks see: a background for each, and a scale at which objects have a usual size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from lcm.perception.sprites import thresholds
from lcm.perception.sprites.background import Background
from lcm.perception.sprites.credit import saliency
from lcm.perception.sprites.decoder import Grid
from lcm.perception.sprites.networks import CELL
from lcm.perception.sprites.tensors import counting

Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Preprocessed:
    """A batch in the working frame."""

    images: Tensor  # [S, 3, H, W] in [0, 1]
    backgrounds: Tensor  # [S, 3, H, W]
    code: Tensor  # [S, RANK]: of the backgrounds
    grid: Grid

    def subsampled(self, phase: int) -> "Preprocessed":
        """One pixel of each cell. Drawing costs more than the networks, and a quarter of it trains nearly as much."""
        top, left = divmod(phase % CELL**2, CELL)
        images, ground = (full[..., top::CELL, left::CELL].contiguous() for full in (self.images, self.backgrounds))
        return Preprocessed(images, ground, self.code, (self.grid[0][top::CELL], self.grid[1][left::CELL]))


class Preprocessor(nn.Module):
    """Backgrounds are modelled at `size`, and the networks work at `frame`."""

    working_size: Tensor
    fitted: Tensor

    def __init__(self, image_size: Size, resolution: int | None) -> None:
        super().__init__()
        self.resolution = resolution
        largest = thresholds.LARGEST_BACKGROUND
        self.size = image_size if _side(image_size) <= largest else _scaled(image_size, largest)
        self.background = Background(*self.size)
        self.register_buffer("working_size", torch.tensor(self.size))
        self.register_buffer("fitted", torch.tensor(0))
        self.register_load_state_dict_post_hook(_forget_sizes)

    @cached_property
    def frame(self) -> Size:
        height, width = self.working_size.tolist()
        return height, width

    @property
    def contrast(self) -> Tensor:
        return self.background.contrast

    def forward(self, images: Tensor) -> Preprocessed:
        """uint8 [S, H, W, 3], of any size."""
        pixels, frame = self._pixels(images), self.frame
        code = self.background.encode(pixels)
        return Preprocessed(_resize(pixels, frame), self.backgrounds(code, frame), code, self.grid(frame))

    def backgrounds(self, code: Tensor, size: Size) -> Tensor:
        return _resize(self.background(code), size)

    def grid(self, size: Size) -> Grid:
        """Where the pixels of an image of `size` lie in the frame."""
        down, across = (
            (counting(pixels, self.contrast) + 0.5) * (span / pixels)
            for pixels, span in zip(size, self.frame, strict=True)
        )
        return down, across

    def fit(self, images: Tensor) -> None:
        pixels = self._pixels(images)
        self.background.fit(pixels)
        _forget_sizes(self)
        self.working_size.copy_(torch.tensor(_scaled(self.size, self.resolution or self._natural_side(pixels))))
        self.fitted.fill_(1)

    def _natural_side(self, pixels: Tensor) -> float:
        """Objects that touch form one patch, so the smaller patches tell the size of an object best."""
        backgrounds = self.background(self.background.encode(pixels))
        foreground = saliency(pixels, backgrounds) > thresholds.FOREGROUND * self.contrast
        patches, _ = ndimage.label(foreground.cpu().numpy(), np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)]))
        if not patches.any():
            return min(_side(self.size), thresholds.FRAME_SIDES[1])
        area = np.quantile(np.bincount(patches.ravel())[patches[patches > 0]], thresholds.SMALL_QUANTILE)
        side = _side(self.size) * (np.clip(area, *thresholds.SMALL_OBJECT) / area) ** 0.5
        side = float(np.clip(side, *thresholds.FRAME_SIDES))
        return _side(self.size) if abs(side / _side(self.size) - 1) < thresholds.LEAST_RESCALING else side

    def _pixels(self, images: Tensor) -> Tensor:
        planes = images.to(self.contrast.device).permute(0, 3, 1, 2).contiguous()
        parts = [_resize(some.to(self.contrast.dtype).div_(255), self.size) for some in planes.split(64)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)


def _forget_sizes(preprocessor: Preprocessor, *_: object) -> None:
    """They are cached because reading them makes the host wait for a GPU."""
    vars(preprocessor).pop("frame", None)
    vars(preprocessor.background).pop("rank", None)


def _side(size: Size) -> float:
    return (size[0] * size[1]) ** 0.5


def _scaled(size: Size, side: float) -> Size:
    """The same shape with about `side`² pixels, in whole cells."""
    height, width = (CELL * max(1, round(length * side / _side(size) / CELL)) for length in size)
    return height, width


def _resize(images: Tensor, size: Size) -> Tensor:
    if images.shape[2:] == size:
        return images
    return functional.interpolate(images, size, mode="bilinear", antialias=size[0] < images.shape[2])
