"""What the encoder sees of each object: all that the decoder needs to draw it."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lcm.perception.sprites.tensors import slots_needed

SHADE_CODE = 2


@dataclass(frozen=True)
class Slots:
    """Scenes padded to K slots. Lengths are in working pixels, and points are (x, y) with y down."""

    present: Tensor  # [S, K] bool
    kind: Tensor  # [S, K, L]: the probability of each label; L is 1 without labels
    centre: Tensor  # [S, K, 2]: the centroid of the whole shape, hidden parts included
    radius: Tensor  # [S, K, 1]: its root-mean-square distance from there
    depth: Tensor  # [S, K, 1]: greater is nearer
    shade: Tensor  # [S, K, 2]: how far the shading layer is displaced
    code: Tensor  # [S, K, C + SHADE_CODE]: the last numbers reach the shading layer only
    colour: Tensor  # [S, K, 3]

    @property
    def numbers(self) -> Tensor:
        """[S, K, width]: everything but `present` and `kind`."""
        return torch.cat([self.centre, self.radius, self.depth, self.shade, self.code, self.colour], -1)

    @staticmethod
    def width(code_size: int) -> int:
        return 9 + code_size + SHADE_CODE

    @classmethod
    def from_numbers(cls, present: Tensor, kind: Tensor, numbers: Tensor) -> Self:
        return cls(present, kind, *numbers.tensor_split([2, 3, 4, 6, -3], -1))

    def __getitem__(self, index: slice | tuple[Tensor | slice, Tensor | slice]) -> Self:
        return type(self)(**{name: column[index] for name, column in vars(self).items()})

    def take(self, slots: Tensor) -> Self:
        """The slots [S, K'] of each scene."""
        return self[torch.arange(len(slots), device=slots.device)[:, None], slots]

    def keep(self, chosen: Tensor) -> tuple[Self, Tensor]:
        """Only the `chosen` [S, K] objects, moved to the first slots, and the slots [S, K'] that they came from."""
        slots = (~chosen).byte().argsort(dim=1, stable=True)[:, : slots_needed(chosen)]
        return replace(self, present=chosen).take(slots), slots
