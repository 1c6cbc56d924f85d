"""From images to what the networks see: a background for each, and a scale at which objects have a usual size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from lcm.perception.sprites.background import Background
from lcm.perception.sprites.credit import salience
from lcm.perception.sprites.decoder import Grid
from lcm.perception.sprites.networks import CELL
from lcm.perception.sprites.tensors import counting

Size = tuple[int, int]  # height, width

_LARGEST_BACKGROUND = 128  # Pixels squared.
_SMALLEST_FRAME, _LARGEST_FRAME = 32, 96  # Pixels squared.
_SMALL_OBJECT = (45, 110)  # The area in the frame that the smaller objects should have.
_NEAR_ENOUGH = 0.12  # A smaller change of scale is not worth the blur and the time of resampling.


@dataclass(frozen=True)
class View:
    """A batch in the working frame."""

    images: Tensor  # [S, 3, H, W] in [0, 1]
    backgrounds: Tensor  # [S, 3, H, W]
    code: Tensor  # [S, RANK]: of the backgrounds
    grid: Grid

    def sparse(self, phase: int) -> "View":
        """One pixel of each cell. Drawing costs more than the networks, and a quarter of it teaches nearly as much."""
        top, left = divmod(phase % CELL**2, CELL)
        images, backgrounds = (
            full[..., top::CELL, left::CELL].contiguous() for full in (self.images, self.backgrounds)
        )
        return View(images, backgrounds, self.code, (self.grid[0][top::CELL], self.grid[1][left::CELL]))


class Preprocessor(nn.Module):
    working_size: Tensor
    fitted: Tensor

    def __init__(self, image_size: Size, resolution: int | None) -> None:
        super().__init__()
        self.resolution = resolution
        self.size = image_size if _side(image_size) <= _LARGEST_BACKGROUND else _scaled(image_size, _LARGEST_BACKGROUND)
        self.background = Background(*self.size)
        self.register_buffer("working_size", torch.tensor(self.size))
        self.register_buffer("fitted", torch.tensor(0))
        self.register_load_state_dict_post_hook(_forget_frame)

    @cached_property
    def frame(self) -> Size:
        height, width = self.working_size.tolist()
        return height, width

    @property
    def contrast(self) -> Tensor:
        return self.background.contrast

    def forward(self, images: Tensor) -> View:
        """uint8 [S, H, W, 3], of any size."""
        pixels, frame = self._pixels(images), self.frame
        code = self.background.encode(pixels)
        return View(_resize(pixels, frame), self.backgrounds(code, frame), code, self.grid(frame))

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
        self.working_size.copy_(torch.tensor(_scaled(self.size, self.resolution or self._natural_side(pixels))))
        self.fitted.fill_(1)
        _forget_frame(self)

    def _natural_side(self, pixels: Tensor) -> float:
        """Objects that touch form one patch, so the smaller patches tell the size of an object best."""
        foreground = salience(pixels, self.background(self.background.encode(pixels))) > 0.25 * self.contrast
        patches, _ = ndimage.label(foreground.cpu().numpy(), np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)]))
        if not patches.any():
            return min(_side(self.size), _LARGEST_FRAME)
        area = np.quantile(np.bincount(patches.ravel())[patches[patches > 0]], 0.1)
        side = _side(self.size) * (np.clip(area, *_SMALL_OBJECT) / area) ** 0.5
        side = float(np.clip(side, _SMALLEST_FRAME, _LARGEST_FRAME))
        return _side(self.size) if abs(side / _side(self.size) - 1) < _NEAR_ENOUGH else side

    def _pixels(self, images: Tensor) -> Tensor:
        planes = images.to(self.contrast.device).permute(0, 3, 1, 2).contiguous()
        parts = [_resize(some.to(self.contrast.dtype).div_(255), self.size) for some in planes.split(64)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)


def _forget_frame(preprocessor: Preprocessor, *_: object) -> None:
    vars(preprocessor).pop("frame", None)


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
