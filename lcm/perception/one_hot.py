"""Users' attributes as plain numbers: a categorical one becomes an indicator per category."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lcm.data.schema import Attribute


class OneHot:
    def __init__(self, attributes: Sequence[Attribute]) -> None:
        self.categorical = [bool(attribute.categories) for attribute in attributes]
        self.widths = [len(attribute.categories) or 1 for attribute in attributes]
        self.attributes, self.width = attributes, sum(self.widths)
        self.numeric = [not each.categories for each in attributes for _ in each.categories or [0]]  # [width]

    def expand(self, values: Tensor) -> Tensor:
        """[..., D] -> [..., width]. NaN stays NaN."""
        axes = zip(values.split([1] * len(self.widths), -1), self.widths, self.categorical, strict=True)
        columns = [
            (each == torch.arange(n, device=each.device)) + 0 * each if discrete else each for each, n, discrete in axes
        ]
        return torch.cat([values[..., :0], *columns], -1)

    def contract(self, numbers: Tensor) -> Tensor:
        """[..., width] -> [..., D], taking the likeliest category."""
        axes = zip(numbers.split(self.widths, -1), self.categorical, strict=True)
        columns = [block.argmax(-1, keepdim=True).to(block) if discrete else block for block, discrete in axes]
        return torch.cat([numbers[..., :0], *columns], -1)
