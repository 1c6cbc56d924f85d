"""Perception as the training loop and the model use it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from lcm.data.scenes import Scenes, Source
from lcm.data.schema import Schema
from lcm.distributed import Communicator
from lcm.errors import InputError
from lcm.perception.settings import PerceptionSettings
from lcm.perception.sprites import losses, named
from lcm.perception.sprites.anchored import AnchoredReadout
from lcm.perception.sprites.autoencoder import Autoencoder, Seen
from lcm.perception.sprites.binding import binding_failure
from lcm.perception.sprites.calibration import Survey
from lcm.perception.sprites.consistency import consistency_loss, shuffle_objects
from lcm.perception.sprites.inverse_readout import Reading, Writer
from lcm.perception.sprites.preprocessing import View

__all__ = ["Reading", "Rendering", "Vision"]

FEWEST_ANCHORS = 30


@dataclass(frozen=True)
class Rendering:
    """Each part is drawn when it is first asked for."""

    vision: "Vision"
    reading: Reading

    @cached_property
    def image(self) -> Tensor:
        """[S, H, W, 3] in [0, 1]."""
        drawn = self.vision.autoencoder.picture(self.reading.percepts, self.reading.background, self.vision.image_size)
        return drawn.permute(0, 2, 3, 1)

    @cached_property
    def masks(self) -> Tensor:
        """[S, H, W] uint8: 0 background, i + 1 for object i."""
        return self.vision.autoencoder.segment(self.reading.percepts, self.vision.image_size)


class Vision(nn.Module):
    """Call `prepare`, minimise the terms of `teach`, then `calibrate`. Methods that take a comm are collectives."""

    def __init__(self, schema: Schema, settings: PerceptionSettings, seed: int) -> None:
        super().__init__()
        if schema.image_size is None:
            raise InputError(f"supervision `{schema.supervision}` needs images, and the data has none")
        self.seed, self.image_size, self.found = seed, schema.image_size, _found(schema, settings)
        self.survey: Survey | None = None
        kinds = max(1, len(self.found.labels))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.autoencoder = Autoencoder(schema.image_size, kinds, self.found.max_objects, settings)
        self.readout = (
            AnchoredReadout(self.found, settings.code_size)
            if schema.supervision == "anchored"
            else named.NamedReadout(kinds, settings.code_size)
        )
        self.writer = Writer(self.found, settings.code_size)

    @property
    def error(self) -> Tensor:
        """[D]: the standard error of each attribute of a trusted object, in its own units."""
        return self.readout.error

    @property
    def scene_error(self) -> Tensor:
        """[G]."""
        return self.readout.scene_error

    def prepare(self, source: Source, comm: Communicator) -> None:
        """Keep the scenes that `calibrate` needs, and fit backgrounds and scale unless a checkpoint has them."""
        self.survey = Survey.take(source, comm, annotations=self.found.supervision == "anchored")
        retina = self.autoencoder.retina
        if not retina.fitted:
            retina.fit(_images(self.survey.plain))
            _broadcast(retina, comm)

    def teach(self, scenes: Scenes, step: int, comm: Communicator, view: View | None = None) -> losses.Lesson:
        """`view` is the retina's view of the images, if it is already at hand."""
        view = view or self.autoencoder.retina(_images(scenes))
        if self.found.supervision == "none":
            scenes = replace(scenes, count=torch.full_like(scenes.count, -1), labels=scenes.labels[:, :0])
        return losses.teach(self.autoencoder, scenes, view, self.seed, step, comm)

    def review(self, lesson: losses.Lesson) -> Seen:
        """The objects of a lesson, which saves the other terms of its step from reading the images again."""
        return self.autoencoder.review(lesson.percepts, lesson.useful > 0.5, lesson.view)

    @torch.no_grad()
    def calibrate(self, comm: Communicator) -> None:
        """Fit the readout and the writer to the encoder as it is now."""
        assert self.survey is not None, "call prepare() first"
        scenes = self.survey.scenes.to(self.autoencoder.retina.contrast.device)
        seen = self.autoencoder.see(_images(scenes))
        self.readout.fit(self.autoencoder, seen, scenes)
        self.writer.fit(self.describe(seen, scenes.identity))
        _broadcast(self.readout, comm)
        _broadcast(self.writer, comm)

    def perceive(self, images: Tensor) -> Reading:
        """uint8 [S, H, W, 3] -> the objects. Their identities are 0: images carry none."""
        seen = self.autoencoder.see(images)
        return self.describe(seen, torch.zeros(len(images), dtype=torch.int64, device=seen.boxes.device))

    def describe(self, seen: Seen, identity: Tensor) -> Reading:
        present = seen.percepts.present
        values, scene_values = self.readout(seen)
        objects = Scenes(
            identity=identity,
            count=present.sum(1),
            labels=torch.where(present & bool(self.found.labels), seen.percepts.kind.argmax(-1), -1),
            values=torch.where(present[..., None], values.double(), torch.nan),
            scene_values=scene_values.double(),
        )
        return Reading(objects, seen.trusted, seen.percepts, seen.background)

    def render(self, reading: Reading) -> Rendering:
        return Rendering(self, reading)

    @torch.no_grad()
    def rewrite(self, reading: Reading | None, objects: Scenes, origin: Tensor) -> Reading:
        """A reading that draws `objects`. `origin` [S, K] is the slot that each had in `reading`, or −1."""
        return self.writer(reading, objects, origin, self.autoencoder.retina.contrast.dtype)

    def consistency(
        self, seen: Seen, identity: Tensor, step: int, comm: Communicator, recompose: Callable[[Scenes], Scenes]
    ) -> Tensor:
        """The CC term. `recompose` may change the attributes of the shuffled objects, but not their slots."""
        with torch.no_grad():
            reading = self.describe(shuffle_objects(seen, identity, self.seed, step, comm), identity)
            slots = torch.arange(self.found.max_objects, device=identity.device).expand(len(identity), -1)
            reading = self.rewrite(reading, recompose(reading.objects), slots)
        return consistency_loss(self.autoencoder, reading.percepts, reading.background, comm)

    def unbound(self, scenes: Scenes, comm: Communicator) -> str | None:
        """Why what the slots hold cannot be trusted to give a graph, or None if it can."""
        count = torch.full_like(scenes.count, -1) if self.found.supervision == "none" else scenes.count
        return binding_failure(self.autoencoder, _images(scenes), count, comm) or self._too_few_anchors()

    def warm_start(self, old: "Vision") -> None:
        """Take the networks of `old`, with labels matched by name. Backgrounds and the readout are fitted anew."""
        rows = {
            new: old.found.labels.index(name) for new, name in enumerate(self.found.labels) if name in old.found.labels
        }
        self.autoencoder.inherit(old.autoencoder, rows if self.found.labels else {0: 0})

    def _too_few_anchors(self) -> str | None:
        if self.survey is None or self.found.supervision != "anchored" or not self.found.attributes:
            return None
        annotated = int(self.survey.scenes.values.isfinite().any(2).sum())
        if annotated >= FEWEST_ANCHORS:
            return None
        return (
            f"only {annotated} training objects have attributes, and {FEWEST_ANCHORS} are needed to learn to read them"
        )


def _found(schema: Schema, settings: PerceptionSettings) -> Schema:
    listed = schema.supervision != "none"
    changes: dict[str, object] = {
        "labels": schema.labels if listed else (),
        "max_objects": schema.max_objects if listed and schema.max_objects else settings.max_objects,
    }
    if schema.supervision != "anchored":
        changes |= {"attributes": named.ATTRIBUTES, "scene_attributes": named.SCENE_ATTRIBUTES}
    return schema.model_copy(update=changes)


def _images(scenes: Scenes) -> Tensor:
    assert scenes.images is not None
    return scenes.images


def _broadcast(module: nn.Module, comm: Communicator) -> None:
    module.load_state_dict({name: comm.broadcast(buffer) for name, buffer in module.state_dict().items()})
