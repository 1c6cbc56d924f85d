"""The training loop: the stages in turn, as a generator of steps that can be stored and resumed."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from lcm import migration
from lcm.data.schema import FEWEST_SCENES, Schema
from lcm.data.sources import Source
from lcm.data.splits import Part
from lcm.discovery.constraints import among_scene_attributes, make_constraints
from lcm.distributed import Communicator, SingleProcess
from lcm.errors import InputError
from lcm.model import Model, StoredModel
from lcm.scm.objective import Multipliers
from lcm.serialization import Packed
from lcm.settings import Recipe
from lcm.training.assessment import assess, take_reference
from lcm.training.context import Context, TrainState
from lcm.training.stages import STAGES, Search
from lcm.training.threads import threads


@dataclass(frozen=True)
class Progress:
    stage: str
    step: int  # steps and search moves so far, over all stages
    stage_step: int
    stage_steps: int
    terms: dict[str, float]  # empty on steps that do not log
    waited: float = 0.0  # seconds of this step spent waiting for data

    def row(self, seconds: float) -> dict[str, Any]:
        """The step's line of `metrics.jsonl`."""
        return {
            "stage": self.stage,
            "step": self.step,
            "seconds": round(seconds, 3),
            "waited": self.waited,
        } | self.terms


class Snapshot(Packed):
    """The contents of a checkpoint."""

    model: StoredModel
    state: TrainState

    @classmethod
    def from_format_1(cls, record: dict[str, Any]) -> dict[str, Any]:
        return migration.checkpoint(record)


class Trainer:
    """Every worker makes one and runs it in lockstep with the others.

    `start` is an earlier model to begin from. `perception` is one whose first stage is taken over as finished.
    `snapshot` resumes, with any number of workers.
    """

    def __init__(
        self,
        recipe: Recipe,
        schema: Schema,
        source: Source,
        comm: Communicator = SingleProcess(),  # noqa: B008
        device: torch.device | str = "cpu",
        *,
        start: Model | None = None,
        perception: Model | None = None,
        snapshot: bytes | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        start = start.to("cpu", dtype) if start else None
        state = TrainState(Multipliers(recipe.lagrangian.alpha, recipe.lagrangian.rho))
        if snapshot is not None:
            saved = Snapshot.from_bytes(snapshot)
            model, state = Model.from_stored(saved.model, dtype), saved.state
        elif perception is not None:
            model = Model.from_stored(perception.stored().model_copy(update={"structural": None}), dtype)
            state.stage, state.step = 1, recipe.perception.steps
        else:
            model = Model(schema, recipe.perception, recipe.seed).to(dtype)
            if start is not None:
                model.encoder.warm_start(start.encoder)
        among_scene_attributes(model.found, recipe.structure)  # Prior knowledge is checked before any training.
        self.model, self.source, self.comm = model.to(device), source, comm
        self.context = Context(
            recipe, model, state, source, comm, make_constraints(model.found, recipe.structure), start
        )

    def run(self, until: str | None = None) -> Iterator[Progress]:
        """Train to the end of stage `until`, or of all. `snapshot` may be called between any two steps."""
        self._refuse_too_little()
        encoder, state = self.model.encoder, self.context.state
        encoder.prepare(self.source, self.comm)
        for stage in STAGES[state.stage : [each.name for each in STAGES].index(until) + 1 if until else None]:
            # The structural model's operations are too small to share among threads.
            count = torch.get_num_threads() if stage.trains_encoder and encoder.trainable else 1
            with _on_host(self.context) if stage is Search else nullcontext(), threads(count):
                for step in stage(self.context).steps():
                    state.step += 1
                    yield Progress(stage.name, state.step, step.done, step.total, step.terms, step.waited)
            state.stage, state.stage_step, state.optimiser = state.stage + 1, 0, {}
        if state.stage == len(STAGES):
            self.model.reference = take_reference(self.model, self.source, self.comm)

    def snapshot(self) -> bytes:
        state = replace(self.context.state, multipliers=self.context.state.multipliers.read())
        return Snapshot(model=self.model.stored(), state=state).to_bytes()

    def assess(self, part: Part) -> dict[str, float]:
        return assess(self.model, self.source, part, self.comm)

    def _refuse_too_little(self) -> None:
        held = 0
        for batch in self.source.scan("train", FEWEST_SCENES):
            estimated = batch.perceived and self.model.encoder.estimates
            useful = batch.count != 0 if estimated else batch.values.isfinite().flatten(1).any(1)
            if (held := held + int(useful.sum())) >= FEWEST_SCENES:
                break
        if (total := int(self.comm.sum(torch.tensor(held)))) < FEWEST_SCENES:
            raise InputError(
                f"the data is too small to train on: {total} training scenes hold objects to learn from, "
                f"and {FEWEST_SCENES} are needed"
            )


@contextmanager
def _on_host(context: Context) -> Iterator[None]:
    """The model and its sample on the CPU. The search takes a decision after every few small operations."""

    def move(device: torch.device | str) -> None:
        context.model.to(device)
        context.sample = sample.to(device)

    home, sample = context.model.device, context.sample  # Images are still read on the GPU.
    move("cpu")
    try:
        yield
    finally:
        move(home)
