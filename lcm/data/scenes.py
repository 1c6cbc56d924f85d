"""A batch of scenes as tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from lcm.data.schema import Attribute, Schema
from lcm.data.splits import Places
from lcm.distributed import Communicator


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
    group: Tensor | None = None  # [S] int64, a hash of the name of the declared group; −1 without one
    time: Tensor | None = None  # [S] float64, which orders a group's scenes; NaN without one
    position: Tensor | None = None  # [S] int64, which rises in the order in which the scenes are stored
    regions: Tensor | None = None  # [S, K, F] float64, the objects' boxes or masks as measured: see `Regions`
    instances: Tensor | None = None  # [S, H, W] uint8, the given masks at the images' own size, if that is one
    regime: Tensor | None = None  # [S] int64, into `Schema.regimes`; −1 without one, and past the end for another
    intervened: Tensor | None = None  # [S, K, D + G] bool: the value's mechanism was changed from outside

    def __len__(self) -> int:
        return len(self.identity)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return self._map(lambda column: column[rows])

    def to(self, device: torch.device | str) -> Self:
        return self._map(lambda column: column.to(device, non_blocking=column.device.type == "cpu"))

    def gathered(self, comm: Communicator) -> Self:
        """The scenes of all workers, in rank order."""
        slots = int(comm.gather(self.count.new_tensor([self.labels.shape[1]])).max())
        return self.padded(slots)._map(comm.gather)

    def padded(self, slots: int) -> Self:
        """With at least that many slots for objects."""
        if (more := slots - self.labels.shape[1]) <= 0:
            return self
        values = pad(self.values, (0, 0, 0, more), value=torch.nan)
        regions = None if self.regions is None else pad(self.regions, (0, 0, 0, more), value=torch.nan)
        intervened = None if self.intervened is None else pad(self.intervened, (0, 0, 0, more))
        labels = pad(self.labels, (0, more), value=-1)
        return replace(self, labels=labels, values=values, regions=regions, intervened=intervened)

    def intervened_throughout(self, slots: int) -> Tensor | None:
        """[S, slots, D + G]: what was intervened on in all objects of a scene, and so in any that is found in it."""
        if self.intervened is None:
            return None
        shared = (self.intervened | ~self.present[..., None]).all(1) & self.intervened.any(1)
        return shared[:, None].expand(-1, slots, -1)

    @property
    def present(self) -> Tensor:
        """[S, K] bool: the slots that hold an object."""
        return torch.arange(self.labels.shape[1], device=self.count.device) < self.count[:, None]

    @property
    def rows(self) -> tuple[Tensor, Tensor]:
        """[N] each: the scene and the slot of each row in a table of the objects."""
        scene, slot = self.present.nonzero(as_tuple=True)
        return scene, slot

    def variables(self) -> Tensor:
        """[V, N] float64: each object's attributes, its scene's attributes and last its label, scene by scene."""
        scene, slot = self.rows
        labels = self.labels[scene, slot].double()
        return torch.cat([self.values[scene, slot].T, self.scene_values[scene].T, labels[None]])

    @property
    def perceived(self) -> bool:
        """Whether there are images or regions, which an encoder turns into objects."""
        return self.images is not None or self.regions is not None

    @property
    def objects(self) -> Self:
        """The same scenes with neither images nor regions."""
        return replace(self, images=None, regions=None, instances=None)

    @property
    def places(self) -> Places:
        """What decides each scene's part. A column that is None counts as undeclared, or as the present order."""
        absent = (torch.full((len(self),), -1), torch.full((len(self),), torch.nan).double(), torch.arange(len(self)))
        given = zip((self.group, self.time, self.position), absent, strict=True)
        columns = [self.identity, *(default if column is None else column for column, default in given)]
        return Places._make(column.cpu().numpy() for column in columns)

    def conformed(self, old: Schema, new: Schema) -> Self:
        """From the axes of `old` to those of `new`, by name. What `old` lacks is missing."""
        labels = self.labels.new_tensor([*(_place(label, new.labels) for label in old.labels), -1])
        regime, intervened = None, None
        if self.regime is not None and new.regimes:
            places = [_place(name, new.regimes) % (len(new.regimes) + 1) for name in old.regimes]
            regime = self.regime.new_tensor([*places, len(new.regimes), -1])[self.regime]
        if self.intervened is not None:
            names = [each.name for each in (*old.attributes, *old.scene_attributes)]
            places = [_place(each.name, names) for each in (*new.attributes, *new.scene_attributes)]
            intervened = pad(self.intervened, (0, 1))[..., places]
        return replace(
            self,
            regime=regime,
            intervened=intervened,
            labels=labels[self.labels],
            values=_conform(self.values, old.attributes, new.attributes),
            scene_values=_conform(self.scene_values, old.scene_attributes, new.scene_attributes),
        )

    @property
    def as_objects(self) -> "Scenes":
        """Each scene as one object without a label, whose attributes are the scene's."""
        own, one = self.values.shape[2], torch.ones_like(self.count)
        intervened = None if self.intervened is None else self.intervened[..., own:].any(1, keepdim=True)
        values, none = self.scene_values[:, None], self.scene_values[:, :0]
        return replace(
            self.objects, count=one, labels=-one[:, None], values=values, scene_values=none, intervened=intervened
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        slots = max(batch.labels.shape[1] for batch in batches)
        batches = [batch.padded(slots) for batch in batches]
        if any(batch.intervened is not None for batch in batches):
            batches = [batch._with_intervened() for batch in batches]
        names = [field.name for field in fields(cls) if getattr(batches[0], field.name) is not None]
        return cls(**{name: torch.cat([getattr(batch, name) for batch in batches]) for name in names})

    def _with_intervened(self) -> Self:
        if self.intervened is not None:
            return self
        width = self.values.shape[2] + self.scene_values.shape[1]
        return replace(self, intervened=self.labels.new_zeros(*self.labels.shape, width, dtype=torch.bool))

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(**{name: change(column) for name, column in vars(self).items() if column is not None})


def _conform(values: Tensor, old: tuple[Attribute, ...], new: tuple[Attribute, ...]) -> Tensor:
    conformed = values.new_full((*values.shape[:-1], len(new)), torch.nan)
    for index, attribute in enumerate(new):
        place = _place(attribute.name, [each.name for each in old])
        if place >= 0 and bool(old[place].categories) == bool(attribute.categories):
            column = values[..., place]
            if attribute.categories:
                codes = values.new_tensor([*(_place(each, attribute.categories) for each in old[place].categories), -1])
                column = codes.masked_fill(codes < 0, torch.nan)[column.nan_to_num(-1).long()]
            conformed[..., index] = column
    return conformed


def _place(name: str, names: Sequence[str]) -> int:
    return names.index(name) if name in names else -1
