"""A bounded sample of the training scenes, the same however they are spread over workers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.sources import Source
from lcm.distributed import Communicator

_PLAIN, _ANNOTATED = 512, 1024


@dataclass(frozen=True)
class Survey:
    """Scenes in order of identity, which is a random order."""

    scenes: Scenes

    @classmethod
    def take(cls, source: Source, comm: Communicator, annotations: bool) -> "Survey":
        """The first scenes and, with `annotations`, the first that have attributes and that have scene attributes."""
        kept: list[Scenes] = []
        for batch in source.scan("train", _PLAIN):
            kept.append(batch)
            if len(kept) > 4:
                kept = [_first(Scenes.concatenate(kept), annotations)]
        mine = _first(Scenes.concatenate(kept), annotations)
        return cls(_first(mine.gathered(comm), annotations))

    @property
    def plain(self) -> Scenes:
        return self.scenes[:_PLAIN]


def _first(scenes: Scenes, annotations: bool) -> Scenes:
    order = scenes.identity.argsort(stable=True)
    chosen = torch.arange(len(order), device=order.device) < _PLAIN
    if annotations:
        chosen |= _first_with(scenes.values[order].flatten(1), _ANNOTATED)
        chosen |= _first_with(scenes.scene_values[order], _PLAIN)
    return scenes[order[chosen]]


def _first_with(values: Tensor, limit: int) -> Tensor:
    known = values.isfinite().any(1)
    return known & (known.cumsum(0) <= limit)
