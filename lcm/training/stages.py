"""The stages of training, in their order. Each goes on from whatever the context's state holds."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import ClassVar

import torch
from torch import Tensor

from lcm.data.cleaning.summary import SampleSummary
from lcm.data.scenes import Scenes
from lcm.devices import upload
from lcm.discovery import thresholds
from lcm.discovery.changes import find_changes
from lcm.discovery.constraints import among_scene_attributes, make_constraints
from lcm.discovery.gradient import GradientLearner, Terms
from lcm.discovery.graphs import read_graph
from lcm.discovery.learner import Estimate, Learner, Step
from lcm.discovery.sample import Sample
from lcm.discovery.score import CrossValidatedScore
from lcm.discovery.search import GreedySearch
from lcm.distributed import SingleProcess
from lcm.graph import Graph
from lcm.randomness import Purpose, keyed_uniform
from lcm.scm.basis import fit_expansion
from lcm.scm.likelihood import Structure, log_likelihood
from lcm.scm.model import StructuralModel
from lcm.scm.objective import structural_terms
from lcm.scm.padded import padded_on_gpu
from lcm.serialization import map_tensors
from lcm.settings import StructureSettings
from lcm.training.context import Context
from lcm.training.descent import descend
from lcm.training.inheritance import earlier_edges, earlier_relations
from lcm.training.optimiser import Group
from lcm.training.prefetcher import Prefetcher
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
        model.graph = read_graph(model.graph, model.g_z.structure, estimate.edges, table, context.comm)

    def blank_graph(self) -> Graph:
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

    def _batches(self, size: int) -> Prefetcher:
        context, state = self.context, self.context.state
        batches = context.source.batches(size, len(STAGES) * context.recipe.seed + state.stage, state.stage_step)
        return Prefetcher(batches, context.model)

    def _resampled(self, first: int) -> Iterator[Scenes]:
        """Batches of about `batch_size` scenes of the sample, from step `first` on."""
        sample, recipe = self.context.sample, self.context.recipe
        share = recipe.structure.batch_size / int(self.context.comm.sum(torch.tensor(len(sample))))
        identity = sample.identity.cpu()
        turns = (keyed_uniform(identity, (Purpose.BATCH, recipe.seed, step), ()) for step in count(first))
        return (sample[upload((turn < share).nonzero()[:, 0], sample.identity.device)] for turn in turns)

    def structural_terms(self, objects: Scenes) -> dict[str, Tensor]:
        g_z, state, settings = self.context.model.g_z, self.context.state, self.context.recipe.objective
        table = g_z.table(padded_on_gpu(state.fences(objects) if state.fences else objects), dither=True)
        return structural_terms(g_z.structure, table, self.context.comm, settings, state.multipliers, state.stage_step)


class Perceive(Stage):
    """The encoder alone, if it has anything to train."""

    name, trains_encoder = "perceive", True

    def steps(self) -> Iterator[Step]:
        context, encoder, settings = self.context, self.context.model.encoder, self.context.recipe.perception

        def shares(step: int) -> dict[str, Tensor]:
            batch = prefetcher.take()
            terms = encoder.losses(batch.scenes, batch.preprocessed, step, SingleProcess())
            return {name: term * (len(batch.scenes) / settings.batch_size) for name, term in terms.items()}

        if encoder.trainable:
            groups = [Group(list(encoder.parameters()), settings.learning_rate, clipped=True)]
            prefetcher = self._batches(settings.batch_size)
            yield from descend(context, groups, settings.steps, shares, prefetcher, shares=True)
            context.encoder_threads = torch.get_num_threads()
        encoder.calibrate(context.comm)
        if encoder.trainable:  # Here, the trials of a sweep share the work.
            context.model.graph = self.blank_graph()


class Relax(Stage):
    """The gradient learner, which proposes a graph."""

    name = "relax"

    def steps(self) -> Iterator[Step]:
        context, model = self.context, self.context.model
        if model.structural is None:
            if not model.graph.readings:
                model.graph = self.blank_graph()
            pooled, context.state.fences = context.cleaned.scenes, context.cleaned.fences
            expansion, sizes = fit_expansion(pooled, model.found), pooled.count.clamp_min(0).bincount().double()
            blank = StructuralModel(expansion, Structure(()), sizes / sizes.sum())
            model.structural = blank.to(model.device, model.dtype)
        state, earlier = context.state, earlier_edges(context.start, model.found)
        table = model.g_z.table(context.cleaned.scenes.to(model.device), dither=True)
        learner: Learner = GradientLearner(
            state.networks, table, context.comm, context.constraints, context.recipe, earlier, self._minimise
        )
        yield from learner.steps()
        state.estimate, state.networks = learner.estimate, {}

    def _minimise(self, rates: list[tuple[list[Tensor], float]], terms: Terms) -> Iterator[Step]:
        context, steps = self.context, self.context.recipe.structure.relax_steps
        groups, updates = [Group(*each) for each in rates], thresholds.UPDATES
        return descend(
            context, groups, steps, lambda at: terms(at, context.state.multipliers), shares=True, updates=updates
        )


class Search(Stage):
    """The greedy search, which decides the edges and the predicates."""

    name = "search"

    def steps(self) -> Iterator[Step]:
        context, model = self.context, self.context.model
        assert context.state.estimate is not None
        constraints = context.constraints
        if model.graph.withheld:
            constraints = make_constraints(model.found, StructureSettings(paradigm="IF"))
        min_gain = context.recipe.structure.gain_floor(model.encoder.estimates and not model.graph.from_annotations)
        expansion, effects = model.g_z.expansion, context.cleaned.design_effects
        sample = Sample(context.sample, expansion, model.dtype, context.comm, constraints, min_gain, effects)
        inherited = earlier_relations(context.start, model.found, sample.first(thresholds.EXPLORED_OBJECTS).scenes)
        learner: Learner = GreedySearch(context.state.estimate, sample, inherited)
        for step in learner.steps():
            context.state.estimate = learner.estimate
            yield step
        structure, hidden = learner.estimate.structure, learner.estimate.hidden
        whole, _ = sample.imputed(structure, hidden)
        changes = find_changes(model.graph, structure, whole)
        model.graph = model.graph.model_copy(update={"sample": self._summary(whole, structure), "changes": changes})
        if model.graph.from_annotations:
            readings, _ = replace(sample, scenes=context.readings()).imputed(structure, hidden)
            structure = with_reading_noise(structure, readings)
        model.structural = replace(model.g_z, expansion=whole.expansion, structure=structure.averaged(whole.expansion))
        # Scene attributes that are read from pixels share their reading errors.
        if len(model.found.scene_attributes) > 1 and (model.graph.from_annotations or not model.encoder.trainable):
            self._search_scene_attributes(sample)
        self.read_graph()

    def _search_scene_attributes(self, sample: Sample) -> None:
        """The same search, with each scene as one object. Its edges go into the model's graph at once."""
        context, model, own = self.context, self.context.model, sample.expansion.attributes
        expansion = fit_expansion(context.cleaned.scenes.as_objects, schema := model.found.as_objects)
        blank = StructuralModel(expansion, Structure(()), torch.tensor([0.0, 1.0])).to(model.device, model.dtype)
        sample = replace(
            sample,
            scenes=sample.scenes.as_objects,
            expansion=blank.expansion,
            constraints=among_scene_attributes(model.found, context.recipe.structure),
            design_effects=None if sample.design_effects is None else sample.design_effects[own:, own:],
        )
        search = GreedySearch(Estimate(sample.constraints.order(expansion.effects)), sample, None)
        deque(search.steps(), maxlen=0)
        expansion = blank.expansion.with_hidden(search.estimate.hidden)
        scene = replace(blank, expansion=expansion, structure=search.estimate.structure.averaged(expansion))
        empty = Graph(attributes=[each.name for each in schema.attributes])
        found = read_graph(empty, scene.structure, search.estimate.edges, scene.table(sample.scenes), context.comm)
        if found.edges or found.confounded:
            model.structural = replace(model.g_z, scene=scene)
            edges = [each.model_copy(update={"scope": "scene"}) for each in found.edges]
            confounded = [each.model_copy(update={"level": "scene"}) for each in found.confounded]
            model.graph = model.graph.model_copy(update={"edges": edges, "confounded": confounded})

    def _summary(self, score: CrossValidatedScore, structure: Structure) -> SampleSummary:
        """With the gaps that were found, and the optimism (Efron, 1986) of scenes that depend on those trained on."""
        context, graph, summary = self.context, self.context.model.graph, self.context.cleaned.summary
        unnamed = [*["regime"] * bool(graph.regimes), *["a hidden cause"] * len(score.expansion.hidden)]
        names = [*graph.attributes, *graph.scene_attributes, *unnamed, "label"]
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
        # Imputing hidden causes in every step would cost many times the step, so such a structure stays as it is.
        structure, encoder = Structure(()) if model.g_z.confounded else model.g_z.structure, model.encoder
        groups = [
            Group(e.mechanism.parameters(), JOINT_RATE * math.exp(e.spread[0].item())) for e in structure.equations()
        ]
        groups += [Group([relation.log_odds], JOINT_RATE) for relation in structure.relations]
        if encoder.trainable:
            rate = JOINT_ENCODER_SHARE * recipe.perception.learning_rate
            groups.append(Group(list(encoder.parameters()), rate, clipped=True))

        annotated = self._resampled(context.state.stage_step) if model.graph.from_annotations else None
        context.state.fences = map_tensors(context.state.fences, lambda tensor: tensor.to(model.device))

        def recompose(step: int, objects: Scenes) -> Scenes:
            return model.g_z.recompose(padded_on_gpu(objects), (Purpose.RECOMPOSITION, recipe.seed, step))

        def terms(update: int) -> dict[str, Tensor]:
            batch, step = prefetcher.take(), recipe.perception.steps + update
            own, objects = encoder.joint_losses(
                batch.scenes, batch.preprocessed, step, context.comm, partial(recompose, step)
            )
            return own | (self.structural_terms(next(annotated) if annotated else objects) if structure.base else {})

        if groups:
            prefetcher = self._batches((recipe.perception if encoder.trainable else recipe.structure).batch_size)
            yield from descend(context, groups, recipe.structure.joint_steps, terms, prefetcher)
        model.structural = model.g_z.to(model.device, model.dtype)
        encoder.calibrate(context.comm)
        self.read_graph()


STAGES = (Perceive, Relax, Search, Joint)
