"""What every world offers."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lcm.graph import Graph


@dataclass(frozen=True)
class Drawn:
    """One scene with its whole truth."""

    truth: dict[str, Any]  # the contents of KEY.truth.json: objects in shuffled order, scene, relations
    image: NDArray[np.uint8] | None = None  # [H, W, 3]
    mask: NDArray[np.uint8] | None = None  # [H, W]: 0 background, i + 1 for objects[i]


class World(Protocol):
    @property
    def graph(self) -> Graph: ...

    @property
    def splits(self) -> tuple[str, ...]:
        """The first is the default."""

    def draw(self, generator: np.random.Generator, split: str) -> Drawn: ...
