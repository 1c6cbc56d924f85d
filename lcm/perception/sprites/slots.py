"""The latents of each object. Axes: S scenes, K slots, L labels, C = `code_size`, and P = H·W pixels."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lcm.serialization import map_tensors

SHADE_CODE = 2


@dataclass(frozen=True)
class Batched:
    """Tensors that share their leading axes, and are indexed together."""

    def __getitem__(self, index: Tensor | slice | tuple[Tensor | slice, Tensor | slice]) -> Self:
        return map_tensors(self, lambda column: column[index])

    def take(self, slots: Tensor) -> Self:
        """The slots [S, K'] of each scene."""
        return self[torch.arange(len(slots), device=slots.device)[:, None], slots]


@dataclass(frozen=True)
class Slots(Batched):
    """z_pres, z_where, z_depth and z_what of SPAIR (Crawford & Pineau, 2019). Points are (x, y) in working pixels."""

    present: Tensor  # [S, K] bool
    label: Tensor  # [S, K, L]: the probability of each; L is 1 without labels
    centre: Tensor  # [S, K, 2]: the centroid of the whole shape, hidden parts included, with y down
    radius: Tensor  # [S, K, 1]: its root-mean-square distance from there
    depth: Tensor  # [S, K, 1]: greater is nearer
    shade: Tensor  # [S, K, 2]: how far the shading layer is displaced
    code: Tensor  # [S, K, C + SHADE_CODE]: the last numbers reach the shading layer only
    colour: Tensor  # [S, K, 3]

    @property
    def latents(self) -> Tensor:
        """[S, K, width]: everything but `present` and `label`."""
        return torch.cat([self.centre, self.radius, self.depth, self.shade, self.code, self.colour], -1)

    @staticmethod
    def width(code_size: int) -> int:
        return 9 + code_size + SHADE_CODE

    @classmethod
    def from_latents(cls, present: Tensor, label: Tensor, latents: Tensor) -> Self:
        return cls(present, label, *latents.tensor_split([2, 3, 4, 6, -3], -1))


@dataclass(frozen=True)
class Decomposition(Batched):
    """Images as objects on backgrounds."""

    slots: Slots
    background: Tensor  # [S, RANK]
    boxes: Tensor  # [S, K, 4]: x, y, half the width and half the height, in widths of the image
    trusted: Tensor  # [S, K]: the objects that show enough, and are drawn well enough, to have been read correctly
