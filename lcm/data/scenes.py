"""A batch of scenes as tensors, and the interface through which training reads them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, Protocol, Self

import torch
from torch import Tensor

from lcm.data.schema import Attribute, Schema

Part = Literal["train", "validation", "selection", "publication"]
"""Disjoint parts of a data set. Training and the graph search read `train`, a run's metrics come from `validation`,
sweeps choose on `selection`, and retraining decides on `publication`."""


@dataclass(frozen=True)
class Scenes:
    """Scenes padded to K objects: the first `count` slots are real. Values are in the user's units.

    A value that is missing, not annotated or padding is NaN, and such a label is −1.
    """

    identity: Tensor  # [S] int64, a non-negative hash of the key
    count: Tensor  # [S] int64, −1 where the objects are not listed
    labels: Tensor  # [S, K] int64
    values: Tensor  # [S, K, D] float64
    scene_values: Tensor  # [S, G] float64
    images: Tensor | None = None  # [S, H, W, 3] uint8

    def __len__(self) -> int:
        return len(self.identity)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return self._map(lambda column: column[rows])

    def to(self, device: torch.device | str) -> Self:
        return self._map(lambda column: column.to(device, non_blocking=column.device.type == "cpu"))

    @property
    def present(self) -> Tensor:
        """[S, K] bool: the slots that hold an object."""
        return torch.arange(self.labels.shape[1], device=self.count.device) < self.count[:, None]

    def conformed(self, old: Schema, new: Schema) -> Self:
        """From the axes of `old` to those of `new`, by name. What `old` lacks is missing."""
        labels = self.labels.new_tensor([*(_place(label, new.labels) for label in old.labels), -1])
        return replace(
            self,
            labels=labels[self.labels],
            values=_conform(self.values, old.attributes, new.attributes),
            scene_values=_conform(self.scene_values, old.scene_attributes, new.scene_attributes),
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls) if getattr(batches[0], field.name) is not None]
        return cls(**{name: torch.cat([getattr(batch, name) for batch in batches]) for name in names})

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(**{name: change(column) for name, column in vars(self).items() if column is not None})


class Source(Protocol):
    """One worker's view of a data set. The workers' views are disjoint, and together they hold every scene."""

    def batches(self, size: int, seed: int, start: int) -> Iterator[Scenes]:
        """This worker's share of endless shuffled global batches of `size` training scenes, from batch `start` on."""

    def scan(self, part: Part, size: int) -> Iterator[Scenes]:
        """This worker's scenes of `part`, once each, at most `size` at a time, in one batch or more (maybe empty).

        Workers get different numbers of batches, so no collective may be called per batch.
        """


def _conform(values: Tensor, old: tuple[Attribute, ...], new: tuple[Attribute, ...]) -> Tensor:
    conformed = values.new_full((*values.shape[:-1], len(new)), torch.nan)
    for index, attribute in enumerate(new):
        place = _place(attribute.name, [each.name for each in old])
        if place >= 0 and bool(old[place].categories) == bool(attribute.categories):
            column = values[..., place]
            if attribute.categories:
                codes = values.new_tensor([*(_place(word, attribute.categories) for word in old[place].categories), -1])
                column = codes.masked_fill(codes < 0, torch.nan)[column.nan_to_num(-1).long()]
            conformed[..., index] = column
    return conformed


def _place(name: str, names: Sequence[str]) -> int:
    return names.index(name) if name in names else -1
