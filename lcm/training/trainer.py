"""The stages of training: perceive (from pixels only), relax, search, and all terms jointly."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count

import torch
from torch import Tensor

from lcm.data.scenes import Part, Scenes, Source
from lcm.data.schema import FEWEST_SCENES, Schema
from lcm.data.subsample import draw_sample, first_scenes
from lcm.discovery.constraints import make_constraints
from lcm.discovery.graphs import empty_graph, read_graph, strengths
from lcm.discovery.score import FOLDS, CrossValidatedScore
from lcm.discovery.search import PLAN, Position, search
from lcm.distributed import Communicator, SingleProcess
from lcm.errors import InputError
from lcm.model import Model, StoredModel
from lcm.randomness import keyed_uniform
from lcm.scm.objective import Multipliers, structural_terms, total_loss
from lcm.scm.table import Table
from lcm.serialization import Packed, map_tensors
from lcm.settings import Recipe, StructureSettings
from lcm.training.assessment import assess, unread_attributes
from lcm.training.inheritance import earlier_edges, earlier_relations
from lcm.training.optimiser import Descent, Diverged, Group
from lcm.training.prefetcher import Batch, Feed
from lcm.training.shaping import proposed_order, relaxed_model, unfolded
from lcm.training.threads import Throttle, threads

STAGES = ("perceive", "relax", "search", "joint")
LOG_EVERY = 10
RELAX_RATE, JOINT_RATE, JOINT_VISION_SHARE = 3e-2, 3e-3, 0.05
EXPLORED_OBJECTS, READ_OBJECTS = 12_000, 4_000
PIXEL_DISCOUNT = 3
"""From pixels the search reads this many times fewer objects: reading errors, not their number, limit what it finds."""
_BATCH, _RECOMPOSE = 105, 106

Terms = Callable[[Batch], dict[str, Tensor]]


@dataclass(frozen=True)
class Progress:
    stage: str
    step: int  # steps and search moves so far, over all stages
    stage_step: int
    stage_steps: int
    terms: dict[str, float] = field(default_factory=dict)  # empty on steps that do not log
    waited: float = 0.0  # seconds of this step spent waiting for data


@dataclass
class TrainState:
    """All that changes in training besides the model. Randomness is keyed by seed and step, so it has no state."""

    multipliers: Multipliers
    stage: int = 0
    step: int = 0
    stage_step: int = 0
    position: Position | None = None
    optimiser: dict[int, dict[str, Tensor]] = field(default_factory=dict)


class Snapshot(Packed):
    """The contents of a checkpoint."""

    model: StoredModel
    state: TrainState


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
        self.recipe, self.source, self.comm, self.dtype = recipe, source, comm, dtype
        self.start = start.to(device, dtype) if start else None
        self.state = TrainState(Multipliers(recipe.lagrangian.alpha, recipe.lagrangian.rho))
        if snapshot is not None:
            saved = Snapshot.from_bytes(snapshot)
            self.model, self.state = Model.from_stored(saved.model, dtype), saved.state
            self.state.position = map_tensors(self.state.position, lambda tensor: tensor.to(device))
        elif perception is not None:
            self.model = Model.from_stored(perception.stored().model_copy(update={"structural": None}), dtype)
            self.state.stage, self.state.step = 1, recipe.perception.steps
        else:
            self.model = Model(schema, recipe.perception, recipe.seed).to(dtype)
            if self.model.vision is not None and start is not None and start.vision is not None:
                self.model.vision.warm_start(start.vision)
        self.model.to(device)
        self._all_threads = self._pixel_threads = torch.get_num_threads()
        self.constraints = make_constraints(self.model.found, recipe.structure)

    def run(self, until: str | None = None) -> Iterator[Progress]:
        """Train to the end of stage `until`, or of all. `snapshot` may be called between any two steps."""
        self._refuse_too_little()
        if self.model.vision is not None:
            self.model.vision.prepare(self.source, self.comm)
        stages = (self._perceive, self._relax, self._search, self._joint)
        while self.state.stage <= STAGES.index(until or STAGES[-1]):
            sees = self.model.vision is not None and STAGES[self.state.stage] in ("perceive", "joint")
            with threads(self._all_threads if sees else 1):  # the structural model's operations are too small to share
                yield from stages[self.state.stage]()
            self.state = replace(self.state, stage=self.state.stage + 1, stage_step=0, optimiser={})

    def snapshot(self) -> bytes:
        return Snapshot(model=self.model.stored(), state=self.state).to_bytes()

    def assess(self, part: Part) -> dict[str, float]:
        return assess(self.model, self.source, part, self.comm)

    def _perceive(self) -> Iterator[Progress]:
        if (vision := self.model.vision) is None:
            return
        settings = self.recipe.perception
        groups = [Group(list(vision.parameters()), settings.learning_rate, clipped=True)]

        def shares(batch: Batch) -> dict[str, Tensor]:
            terms = vision.teach(batch.scenes, self.state.stage_step, SingleProcess(), batch.view).terms
            return {name: term * (len(batch.scenes) / settings.batch_size) for name, term in terms.items()}

        yield from self._descend(groups, settings.steps, self._stream(settings.batch_size), shares, apart=True)
        self._pixel_threads = torch.get_num_threads()
        vision.calibrate(self.comm)

    def _relax(self) -> Iterator[Progress]:
        """Fit every edge at once, while the DAG term takes the cycles out. What is left proposes an order."""
        model, settings = self.model, self.recipe.structure
        if model.structural is None:
            model.graph = empty_graph(model.found, self._unbound())
            model.structural = relaxed_model(self._sample, model.found, self.constraints, self.comm).to(
                model.device, self.dtype
            )
        if roots := model.g_z.structure.roots:
            groups = [Group([tensor for root in roots for tensor in (root.weights, root.spread)], RELAX_RATE)]
            batches = self._resample(settings.batch_size)
            yield from self._descend(groups, settings.relax_steps, batches, lambda each: self._structural(each.scenes))
        strength, _ = strengths(model.g_z.structure, self._reading_table(), self.comm)
        strength = self.comm.broadcast(strength[:, : len(strength)])
        earlier = earlier_edges(self.start, model.found)
        self.state.position = Position(proposed_order(strength, model.g_z.expansion, self.constraints, earlier))

    def _search(self) -> Iterator[Progress]:
        model, state, settings = self.model, self.state, self.recipe.structure
        assert state.position is not None
        unread, names = unread_attributes(model), model.graph.attributes + model.graph.scene_attributes
        model.graph = model.graph.model_copy(update={"unread": [names[index] for index in unread]})
        constraints = self.constraints.without(unread)
        if model.graph.withheld:
            constraints = make_constraints(model.found, StructureSettings(paradigm="IF"))
        min_gain = settings.gain_floor(from_pixels=model.vision is not None)

        def score(scenes: Scenes) -> CrossValidatedScore:
            return CrossValidatedScore(
                Table.of(model.g_z.expansion, scenes, self.dtype, dither=True, folds=FOLDS),
                self.comm,
                constraints,
                min_gain,
            )

        whole = score(self._sample)
        few = (
            first_scenes(self._sample, self.comm, EXPLORED_OBJECTS) if whole.objects > 1.5 * EXPLORED_OBJECTS else None
        )
        inherited = earlier_relations(self.start, model.found, self._sample if few is None else few)
        for position, score_now, best in search(whole if few is None else score(few), whole, state.position, inherited):
            state.position, state.step = position, state.step + 1
            nll = -score_now.total(best.log_likelihood) / max(score_now.objects, 1)
            terms = {"nll": nll, "relations": float(len(best.structure.relations))}
            yield Progress("search", state.step, state.position.phase, len(PLAN), terms)
        model.structural = replace(model.g_z, structure=unfolded(state.position.structure, model.g_z.expansion))
        verdicts = state.position.verdicts
        model.graph = read_graph(model.graph, model.g_z.structure, verdicts, self._reading_table(), self.comm)

    def _joint(self) -> Iterator[Progress]:
        """All terms together, on the graph that was found. The likelihood's gradient does not reach the encoder."""
        model, recipe, vision = self.model, self.recipe, self.model.vision
        structure = model.g_z.structure
        # Steps are in units of each equation's noise, which may be a hundredth of the attribute's spread.
        groups = [Group([each.weights], JOINT_RATE * math.exp(each.spread[0].item())) for each in structure.equations()]
        groups += [Group([relation.log_odds], JOINT_RATE) for relation in structure.relations]
        if vision is not None:
            groups.append(
                Group(list(vision.parameters()), JOINT_VISION_SHARE * recipe.perception.learning_rate, clipped=True)
            )

        def terms(batch: Batch) -> dict[str, Tensor]:
            if vision is None:
                return self._structural(batch.scenes)
            step, identity = recipe.perception.steps + self.state.stage_step, batch.scenes.identity
            lesson = vision.teach(batch.scenes, step, self.comm, batch.view)
            seen, recompose = vision.review(lesson), partial(model.g_z.recompose, salt=(_RECOMPOSE, recipe.seed, step))
            found = self._structural(vision.describe(seen, identity).observed)
            return lesson.terms | found | {"cc": vision.consistency(seen, identity, step, self.comm, recompose)}

        if groups:
            size = (recipe.structure if vision is None else recipe.perception).batch_size
            yield from self._descend(groups, recipe.structure.joint_steps, self._stream(size), terms)
        model.structural = model.g_z.to(model.device, self.dtype)
        if vision is not None:
            vision.calibrate(self.comm)

    def _descend(
        self, groups: list[Group], steps: int, batches: Iterator[Scenes], terms_of: Terms, apart: bool = False
    ) -> Iterator[Progress]:
        """With `apart`, the terms are this worker's shares, so that workers meet only once in a step."""
        state, recipe, stage = self.state, self.recipe, STAGES[self.state.stage]
        descent, feed = Descent(groups, steps, self.comm, state.optimiser), Feed(batches, self.model)
        throttle = Throttle(torch.get_num_threads() if self.model.device.type == "cpu" else 1)
        while state.stage_step < steps:
            throttle.step()
            batch = feed.take()
            terms = terms_of(batch)
            loss = total_loss(terms, recipe.objective)
            descent.step(loss, state.stage_step, meanwhile=feed.prepare)
            state.step, state.stage_step, state.optimiser = state.step + 1, state.stage_step + 1, descent.state()
            if "h" in terms and state.stage_step % recipe.lagrangian.interval == 0:
                state.multipliers = state.multipliers.updated(terms["h"].item(), recipe.lagrangian)
            logged = {}
            if state.stage_step % LOG_EVERY == 0 or state.stage_step in (1, steps):
                values = torch.stack([loss, *terms.values()]).detach()
                logged = dict(zip(("loss", *terms), (self.comm.sum(values) if apart else values).tolist(), strict=True))
                logged |= vars(state.multipliers) if "h" in terms else {}
                if not math.isfinite(logged["loss"]):
                    raise Diverged(f"the loss is not finite at step {state.stage_step} of stage {stage}")
            yield Progress(stage, state.step, state.stage_step, steps, logged, batch.waited)

    def _structural(self, objects: Scenes) -> dict[str, Tensor]:
        g_z, state = self.model.g_z, self.state
        table = g_z.table(objects, dither=True)
        return structural_terms(
            g_z.structure, table, self.comm, self.recipe.objective, state.multipliers, state.stage_step
        )

    def _stream(self, size: int) -> Iterator[Scenes]:
        return self.source.batches(size, len(STAGES) * self.recipe.seed + self.state.stage, self.state.stage_step)

    def _resample(self, size: int) -> Iterator[Scenes]:
        """Batches of about `size` scenes of the sample."""
        sample = self._sample
        share = size / int(self.comm.sum(torch.tensor(len(sample))))
        for step in count(self.state.stage_step):
            chosen = keyed_uniform(sample.identity, (_BATCH, self.recipe.seed, step), ()) < share
            yield sample[chosen.nonzero()[:, 0]]

    @cached_property
    def _sample(self) -> Scenes:
        """This worker's share of the objects that the graph is learnt from."""
        model = self.model
        objects = self.recipe.structure.search_objects // (1 if model.vision is None else PIXEL_DISCOUNT)
        scenes = draw_sample(self.source, "train", self.comm, objects)
        parts = (scenes[first : first + 1024] for first in range(0, max(len(scenes), 1), 1024))
        with threads(1 if model.vision is None else self._pixel_threads):
            return Scenes.concatenate([model.observe(part.to(model.device)) for part in parts])

    def _reading_table(self) -> Table:
        return self.model.g_z.table(first_scenes(self._sample, self.comm, READ_OBJECTS))

    def _unbound(self) -> str | None:
        if self.model.vision is None:
            return None
        scenes = draw_sample(self.source, "train", self.comm, 1000)
        return self.model.vision.unbound(scenes.to(self.model.device), self.comm)

    def _refuse_too_little(self) -> None:
        held = 0
        for batch in self.source.scan("train", FEWEST_SCENES):
            if (held := held + len(batch)) >= FEWEST_SCENES:
                break
        if (total := int(self.comm.sum(torch.tensor(held)))) < FEWEST_SCENES:
            raise InputError(
                f"the data is too small to train on: {total} training scenes, and {FEWEST_SCENES} are needed"
            )
