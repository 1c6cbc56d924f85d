"""What the model and the training loop ask of perception. They hold an `Encoder`, and never ask which."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.data.sources import Source
from lcm.distributed import Communicator
from lcm.graph import PinnedBy, ReadingScore

Recompose = Callable[[Scenes], Scenes]
"""Gives objects new attributes under a fresh forest of relations, and leaves each in its slot."""


@dataclass(frozen=True)
class Encoding:
    """The objects of a batch, on the axes of `Encoder.found`. An encoder's subclass adds what pictures need."""

    objects: Scenes  # with no images
    trusted: Tensor  # [S, K] bool: false for an object too hidden or cut off to have been read well

    @property
    def observed(self) -> Scenes:
        """What the structural model learns from: an object that is not trusted has no values."""
        return replace(self.objects, values=self.objects.values.masked_fill(~self.trusted[..., None], torch.nan))

    def boxes(self) -> Tensor | None:
        """[S, K, 4]: x, y, width and height in pixels of the stored image, if the objects have boxes."""
        return None

    def masks(self) -> Tensor | None:
        """[S, H, W] uint8: 0 for the background and i + 1 for object i, if the objects lie in a picture."""
        return None

    def image(self) -> Tensor | None:
        """[S, H, W, 3] in [0, 1]: f_c ∘ f_d of the objects, if the encoder can draw."""
        return None


class Readout[Features](nn.Module, ABC):
    """From an encoder's own features to named attributes."""

    @abstractmethod
    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        """Attributes [S, K, D] and scene attributes [S, G]."""


class Renderer(Protocol):
    """From attributes back to pictures."""

    def draw(self, objects: Scenes, source: Encoding | None = None, origin: Tensor | None = None) -> Encoding:
        """An encoding whose `image` shows `objects`, less the attributes that the encoder leaves null.

        What attributes do not describe is taken from `source`, where each object had the slot `origin` [S, K], or −1.
        """

    def centres(self, objects: Scenes) -> Tensor:
        """[S, K, 2]: where each object would be drawn, as (x, y) with y down."""


class Encoder(nn.Module, ABC):
    """g_e: from scenes to objects. Only `encode` is required; the stages `perceive` and `joint` train any parameters.

    Methods that take a communicator are collectives: every worker calls them, with its own share of the scenes.
    """

    found: Schema
    """The objects that it gives."""
    pinned_by: PinnedBy
    estimates: bool
    """Whether attributes are read from pixels, with errors that can leak into weak edges."""

    @property
    def trainable(self) -> bool:
        return any(True for _ in self.parameters())

    @property
    def renderer(self) -> Renderer | None:
        return None

    @abstractmethod
    def encode(self, scenes: Scenes) -> Encoding:
        """The objects of scenes on the axes of the data's schema."""

    def prepare(self, source: Source, comm: Communicator) -> None:
        """Fit what needs no gradient. It is called whenever training starts or resumes."""

    def warm_start(self, old: "Encoder") -> None:
        """Take over what an earlier model's encoder has learnt."""

    def preprocess(self, scenes: Scenes) -> Any:
        """The part of a step that reads no parameter, and so can be done while gradients travel."""

    def losses(self, scenes: Scenes, preprocessed: Any, step: int, comm: Communicator) -> dict[str, Tensor]:
        """The weighted terms of the stage `perceive`, as means over the scenes."""
        return {}

    def joint_losses(
        self, scenes: Scenes, preprocessed: Any, step: int, comm: Communicator, recompose: Recompose
    ) -> tuple[dict[str, Tensor], Scenes]:
        """The terms of the stage `joint`, with `cc` among them, and the objects for the structural terms."""
        return {}, self.encode(scenes).observed

    def calibrate(self, comm: Communicator) -> None:
        """Fit the readout to the networks as they are now. It is called after each stage that can change them."""

    def failure(self, source: Source, comm: Communicator) -> str | None:
        """Why the objects cannot be trusted to give a graph, if they cannot."""
        return None

    def validate(self, source: Source, comm: Communicator) -> list[ReadingScore]:
        """Score the readings, once, before the graph is sought. From then on, what is not read is missing."""
        return []

    def annotations_suffice(self) -> bool:
        """Whether so many scenes list the attributes that it estimates, that the graph is better learnt from those."""
        return False

    def assess(self, scenes: Scenes, comm: Communicator, recompose: Recompose) -> dict[str, Tensor]:
        """Scores on held-out scenes that need no truth."""
        return {}
