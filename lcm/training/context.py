"""What the stages of one training run share."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from lcm.data.cleaning.outliers import Fences
from lcm.data.cleaning.sample import CleanSample, clean
from lcm.data.scenes import Scenes
from lcm.data.sources import Source
from lcm.data.subsample import draw_sample, first_scenes
from lcm.discovery.constraints import Constraints
from lcm.discovery.learner import Estimate
from lcm.discovery.thresholds import STRENGTH_OBJECTS
from lcm.distributed import Communicator
from lcm.model import Model
from lcm.scm.objective import Multipliers
from lcm.scm.table import Table
from lcm.settings import Recipe
from lcm.training.threads import threads

PIXEL_DISCOUNT = 3  # From pixels the sample is this much smaller: reading errors, not its size, limit what it shows.
_ENCODED_SCENES = 1024  # At a time.


@dataclass
class TrainState:
    """All that changes in training besides the model. Randomness is keyed by seed and step, so it has no state."""

    multipliers: Multipliers
    stage: int = 0
    step: int = 0
    stage_step: int = 0
    estimate: Estimate | None = None
    fences: Fences | None = None
    networks: dict[str, Tensor] = field(default_factory=dict)  # the gradient learner's, while it runs
    optimiser: dict[int, dict[str, Tensor]] = field(default_factory=dict)


@dataclass(eq=False)
class Context:
    recipe: Recipe
    model: Model
    state: TrainState
    source: Source
    comm: Communicator
    constraints: Constraints
    start: Model | None  # an earlier model to begin from
    encoder_threads: int = field(default_factory=torch.get_num_threads)

    @cached_property
    def cleaned(self) -> CleanSample:
        """The objects that the graph is learnt from."""
        limit, annotated = self.recipe.structure.search_objects, self.model.graph.from_annotations
        share = draw_sample(self.source, "train", self.comm, limit, annotations=True) if annotated else self._readings()
        return clean(share, self.model.found, self.comm)

    @cached_property
    def sample(self) -> Scenes:
        """This worker's share of them."""
        return self._share(self.cleaned)

    def readings(self) -> Scenes:
        """This worker's share of a cleaned sample of objects, as the encoder gives them."""
        return self._share(clean(self._readings(), self.model.found, self.comm))

    def strength_table(self) -> Table:
        """The part of the sample on which slopes are measured."""
        return self.model.g_z.table(first_scenes(self.sample, self.comm, STRENGTH_OBJECTS))

    def _share(self, cleaned: CleanSample) -> Scenes:
        return cleaned.scenes[self.comm.rank :: self.comm.size].to(self.model.device)

    def _readings(self) -> Scenes:
        model = self.model
        limit = self.recipe.structure.search_objects // (PIXEL_DISCOUNT if model.encoder.estimates else 1)
        scenes = draw_sample(self.source, "train", self.comm, limit)
        parts = (scenes[first : first + _ENCODED_SCENES] for first in range(0, max(len(scenes), 1), _ENCODED_SCENES))
        with threads(self.encoder_threads):
            return Scenes.concatenate([model.encode(part.to(model.device)).observed for part in parts])
