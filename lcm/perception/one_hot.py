"""Users' attributes as plain numbers: a word becomes one indicator per word."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lcm.data.schema import Attribute


class OneHot:
    def __init__(self, attributes: Sequence[Attribute]) -> None:
        self.worded = [bool(attribute.categories) for attribute in attributes]
        self.widths = [len(attribute.categories) or 1 for attribute in attributes]
        self.width = sum(self.widths)

    def expand(self, values: Tensor) -> Tensor:
        """[..., D] -> [..., width]. NaN stays NaN."""
        columns = [
            (value == torch.arange(width).to(value)) + 0 * value if worded else value
            for value, width, worded in zip(
                values.split([1] * len(self.widths), -1), self.widths, self.worded, strict=True
            )
        ]
        return torch.cat([values[..., :0], *columns], -1)

    def contract(self, numbers: Tensor) -> Tensor:
        """[..., width] -> [..., D], taking the likeliest word."""
        columns = [
            block.argmax(-1, keepdim=True).to(block) if worded else block
            for block, worded in zip(numbers.split(self.widths, -1), self.worded, strict=True)
        ]
        return torch.cat([numbers[..., :0], *columns], -1)

    def errors(self, errors: Tensor) -> Tensor:
        """[width] -> [D]: the largest among each attribute's numbers."""
        return torch.cat([errors[:0], *(block.amax(0, keepdim=True) for block in errors.split(self.widths))])
