"""The stages of training, in their order. Each goes on from whatever the context's state holds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import ClassVar

import torch
from torch import Tensor

from lcm.data.cleaning.summary import SampleSummary
from lcm.data.scenes import Scenes
from lcm.data.subsample import first_scenes
from lcm.discovery import thresholds
from lcm.discovery.changes import find_changes
from lcm.discovery.constraints import make_constraints
from lcm.discovery.gradient import GradientLearner, dense_structure
from lcm.discovery.graphs import read_graph
from lcm.discovery.learner import Learner, Step
from lcm.discovery.score import CrossValidatedScore
from lcm.discovery.search import GreedySearch
from lcm.distributed import SingleProcess
from lcm.graph import Graph
from lcm.randomness import Purpose, keyed_uniform
from lcm.scm.basis import fit_expansion
from lcm.scm.likelihood import Structure, log_likelihood
from lcm.scm.model import StructuralModel
from lcm.scm.objective import structural_terms
from lcm.scm.table import Table
from lcm.settings import StructureSettings
from lcm.training.context import Context
from lcm.training.descent import descend
from lcm.training.inheritance import earlier_edges, earlier_relations
from lcm.training.optimiser import Group
from lcm.training.prefetcher import Batch
from lcm.training.reading_noise import with_reading_noise

JOINT_RATE = 3e-3  # In units of each equation's noise, which may be a hundredth of its attribute's spread.
JOINT_ENCODER_SHARE = 0.05  # Of the encoder's peak rate, so that the attributes keep their meaning.


@dataclass(frozen=True)
class Stage(ABC):
    name: ClassVar[str]
    trains_encoder: ClassVar[bool] = False
    context: Context

    @abstractmethod
    def steps(self) -> Iterator[Step]: ...

    def read_graph(self) -> None:
        """Give the model the edges that passed their tests, with the strengths that its mechanisms have now."""
        context, model, estimate = self.context, self.context.model, self.context.state.estimate
        assert estimate is not None
        table = context.strength_table()
        model.graph = read_graph(model.graph, model.g_z.structure, estimate.tests, table, context.comm)

    def _batches(self, size: int) -> Iterator[Scenes]:
        state, seed = self.context.state, self.context.recipe.seed
        return self.context.source.batches(size, len(STAGES) * seed + state.stage, state.stage_step)

    def _resampled(self, first: int) -> Iterator[Scenes]:
        """Batches of about `batch_size` scenes of the sample, from step `first` on."""
        sample, recipe = self.context.sample, self.context.recipe
        share = recipe.structure.batch_size / int(self.context.comm.sum(torch.tensor(len(sample))))
        turns = (keyed_uniform(sample.identity, (Purpose.BATCH, recipe.seed, step), ()) for step in count(first))
        return (sample[(turn < share).nonzero()[:, 0]] for turn in turns)

    def structural_terms(self, objects: Scenes) -> dict[str, Tensor]:
        g_z, state, settings = self.context.model.g_z, self.context.state, self.context.recipe.objective
        table = g_z.table(state.fences(objects) if state.fences else objects, dither=True)
        return structural_terms(g_z.structure, table, self.context.comm, settings, state.multipliers, state.stage_step)


class Perceive(Stage):
    """The encoder alone, if it has anything to train."""

    name, trains_encoder = "perceive", True

    def steps(self) -> Iterator[Step]:
        context, encoder, settings = self.context, self.context.model.encoder, self.context.recipe.perception

        def shares(batch: Batch) -> dict[str, Tensor]:
            terms = encoder.losses(batch.scenes, batch.preprocessed, context.state.stage_step, SingleProcess())
            return {name: term * (len(batch.scenes) / settings.batch_size) for name, term in terms.items()}

        if encoder.trainable:
            groups = [Group(list(encoder.parameters()), settings.learning_rate, clipped=True)]
            yield from descend(context, groups, settings.steps, self._batches(settings.batch_size), shares, shares=True)
            context.encoder_threads = torch.get_num_threads()
        encoder.calibrate(context.comm)


class Relax(Stage):
    """The gradient learner, which proposes a causal order."""

    name = "relax"

    def steps(self) -> Iterator[Step]:
        context, model = self.context, self.context.model
        if model.structural is None:
            model.graph = self._blank_graph()
            pooled, context.state.fences = context.cleaned.scenes, context.cleaned.fences
            expansion, sizes = fit_expansion(pooled, model.found), pooled.count.clamp_min(0).bincount().double()
            dense = StructuralModel(expansion, dense_structure(expansion, context.constraints), sizes / sizes.sum())
            model.structural = dense.to(model.device, model.dtype)
        earlier, table = earlier_edges(context.start, model.found), context.strength_table()
        learner: Learner = GradientLearner(
            model.g_z.structure, table, context.comm, context.constraints, earlier, self._minimise
        )
        yield from learner.steps()
        context.state.estimate = learner.estimate

    def _blank_graph(self) -> Graph:
        """What the encoder can and cannot read, and so what the graph is to be learnt from."""
        model, source, comm = self.context.model, self.context.source, self.context.comm
        failure, readings = model.encoder.failure(source, comm), model.encoder.validate(source, comm)
        fields = {
            "readings": readings,
            "unread": [each.name for each in readings if not each.read and each.of != "label"],
        }
        if model.encoder.annotations_suffice():
            return model.empty_graph(None).model_copy(update=fields | {"from_annotations": True, "misread": failure})
        return model.empty_graph(failure).model_copy(update=fields)

    def _minimise(self, parameters: list[Tensor], rate: float) -> Iterator[Step]:
        context, recipe = self.context, self.context.recipe
        batches = self._resampled(context.state.stage_step)
        groups, steps = [Group(parameters, rate)], recipe.structure.relax_steps
        return descend(context, groups, steps, batches, lambda batch: self.structural_terms(batch.scenes))


class Search(Stage):
    """The greedy search, which decides the edges and the predicates."""

    name = "search"

    def steps(self) -> Iterator[Step]:
        context, model, expansion = self.context, self.context.model, self.context.model.g_z.expansion
        assert context.state.estimate is not None
        constraints = context.constraints
        if model.graph.withheld:
            constraints = make_constraints(model.found, StructureSettings(paradigm="IF"))

        def scored(scenes: Scenes) -> CrossValidatedScore:
            table = Table.of(expansion, scenes, model.dtype, dither=True, folds=thresholds.FOLDS)
            min_gain = context.recipe.structure.gain_floor(model.encoder.estimates and not model.graph.from_annotations)
            return CrossValidatedScore(table, context.comm, constraints, min_gain, context.cleaned.design_effects)

        few, part = context.sample, (whole := scored(context.sample))
        if whole.objects > thresholds.WORTH_EXPLORING * thresholds.EXPLORED_OBJECTS:
            constraints = whole.constraints  # with the edges that the whole sample's regimes refute
            part = scored(few := first_scenes(few, context.comm, thresholds.EXPLORED_OBJECTS))
        inherited = earlier_relations(context.start, model.found, few)
        learner: Learner = GreedySearch(context.state.estimate, part, whole, inherited)
        for step in learner.steps():
            context.state.estimate = learner.estimate
            yield step
        structure = learner.estimate.structure
        changes = find_changes(model.graph, structure, whole)
        model.graph = model.graph.model_copy(update={"sample": self._summary(whole, structure), "changes": changes})
        if model.graph.from_annotations:
            structure = with_reading_noise(structure, scored(context.readings()))
        model.structural = replace(model.g_z, structure=structure.averaged(expansion))
        self.read_graph()

    def _summary(self, score: CrossValidatedScore, structure: Structure) -> SampleSummary:
        """With the gaps that were found, and the optimism (Efron, 1986) of scenes that depend on those trained on."""
        context, graph, summary = self.context, self.context.model.graph, self.context.cleaned.summary
        names = [*graph.attributes, *graph.scene_attributes, *["regime"] * bool(graph.regimes), "label"]
        gaps = {names[each]: [names[cause] for cause in causes] for each, causes in score.missingness.causes.items()}
        optimism = 0.0
        if summary.independent_scenes < summary.scenes and not context.model.schema.split.grouped:
            fitted = log_likelihood(structure.averaged(score.expansion), replace(score.table, folds=1))
            optimism = max(score.total(fitted - log_likelihood(structure, score.table)), 0) / max(score.objects, 1)
        return summary.model_copy(update={"gaps": gaps, "optimism": optimism})


class Joint(Stage):
    """All terms together, on the graph that was found. The likelihood's gradient does not reach the encoder."""

    name, trains_encoder = "joint", True

    def steps(self) -> Iterator[Step]:
        context, model, recipe = self.context, self.context.model, self.context.recipe
        structure, encoder = model.g_z.structure, model.encoder
        groups = [
            Group(e.mechanism.parameters(), JOINT_RATE * math.exp(e.spread[0].item())) for e in structure.equations()
        ]
        groups += [Group([relation.log_odds], JOINT_RATE) for relation in structure.relations]
        if encoder.trainable:
            rate = JOINT_ENCODER_SHARE * recipe.perception.learning_rate
            groups.append(Group(list(encoder.parameters()), rate, clipped=True))

        annotated = self._resampled(context.state.stage_step) if model.graph.from_annotations else None

        def terms(batch: Batch) -> dict[str, Tensor]:
            step = recipe.perception.steps + context.state.stage_step
            recompose = partial(model.g_z.recompose, salt=(Purpose.RECOMPOSITION, recipe.seed, step))
            own, objects = encoder.joint_losses(batch.scenes, batch.preprocessed, step, context.comm, recompose)
            return own | self.structural_terms(next(annotated) if annotated else objects)

        if groups:
            batches = self._batches((recipe.perception if encoder.trainable else recipe.structure).batch_size)
            yield from descend(context, groups, recipe.structure.joint_steps, batches, terms)
        model.structural = model.g_z.to(model.device, model.dtype)
        encoder.calibrate(context.comm)
        self.read_graph()


STAGES = (Perceive, Relax, Search, Joint)
