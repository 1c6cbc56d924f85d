"""The sprite autoencoder as an `Encoder` and a `Renderer`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.data.sources import Source
from lcm.data.subsample import draw_sample, first_scenes
from lcm.distributed import Communicator
from lcm.errors import InputError
from lcm.perception.interfaces import Encoder, Encoding, Recompose
from lcm.perception.settings import PerceptionSettings
from lcm.perception.sprites import losses, named
from lcm.perception.sprites.anchored import AnchoredReadout
from lcm.perception.sprites.autoencoder import Autoencoder, Seen
from lcm.perception.sprites.binding import binding_failure
from lcm.perception.sprites.calibration import Survey
from lcm.perception.sprites.consistency import consistency_loss, shuffle_objects
from lcm.perception.sprites.inverse_readout import InverseReadout
from lcm.perception.sprites.preprocessing import Size, View
from lcm.perception.sprites.slots import Slots

FEWEST_ANCHORS = 30
CHECKED_OBJECTS = 1_000
CATEGORY_ERROR = 0.35
"""Of a category's indicator. A blind guess between two equally common ones errs by 0.5."""


@dataclass(frozen=True)
class SpriteEncoding(Encoding):
    slots: Slots
    background: Tensor  # [S, RANK]
    autoencoder: Autoencoder
    size: Size

    def masks(self) -> Tensor:
        return self.autoencoder.segment(self.slots, self.size)

    def image(self) -> Tensor:
        return self.autoencoder.picture(self.slots, self.background, self.size).permute(0, 2, 3, 1)


class SpriteEncoder(Encoder):
    estimates = True

    def __init__(self, schema: Schema, settings: PerceptionSettings, seed: int) -> None:
        super().__init__()
        if schema.image_size is None:
            raise InputError(f"supervision `{schema.supervision}` needs images, and the data has none")
        self.seed, self.image_size, self.found = seed, schema.image_size, _found(schema, settings)
        self.survey: Survey | None = None
        kinds, anchored = max(1, len(self.found.labels)), schema.supervision == "anchored"
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.autoencoder = Autoencoder(schema.image_size, kinds, self.found.max_objects, settings)
        self.pinned_by = "annotations" if anchored else "architecture"
        self.readout = (
            AnchoredReadout(self.found, settings.code_size)
            if anchored
            else named.NamedReadout(kinds, settings.code_size)
        )
        self.inverse_readout = InverseReadout(self.found, settings.code_size)

    @property
    def renderer(self) -> Self:
        return self

    @torch.no_grad()
    def encode(self, scenes: Scenes) -> SpriteEncoding:
        return self._describe(self.autoencoder.see(_images(scenes)), scenes)

    @torch.no_grad()
    def draw(self, objects: Scenes, source: Encoding | None = None, origin: Tensor | None = None) -> SpriteEncoding:
        old = (source.objects, source.slots, source.background) if isinstance(source, SpriteEncoding) else None
        slots, background = self.inverse_readout(objects, old, origin, self.autoencoder.preprocessor.contrast.dtype)
        return SpriteEncoding(objects, objects.present, slots, background, self.autoencoder, self.image_size)

    def centres(self, objects: Scenes) -> Tensor:
        return self.draw(objects).slots.centre

    def prepare(self, source: Source, comm: Communicator) -> None:
        """Keep the scenes that `calibrate` needs, and fit backgrounds and scale unless a checkpoint has them."""
        self.survey = Survey.take(source, comm, annotations=self.found.supervision == "anchored")
        preprocessor = self.autoencoder.preprocessor
        if not preprocessor.fitted:
            preprocessor.fit(_images(self.survey.plain))
            _broadcast(preprocessor, comm)

    def warm_start(self, old: Encoder) -> None:
        """Take the networks of `old`, with labels matched by name. Backgrounds and the readout are fitted anew."""
        if isinstance(old, SpriteEncoder):
            theirs = old.found.labels
            rows = {new: theirs.index(name) for new, name in enumerate(self.found.labels) if name in theirs}
            self.autoencoder.inherit(old.autoencoder, rows if self.found.labels else {0: 0})

    def preprocess(self, scenes: Scenes) -> View:
        return self.autoencoder.preprocessor(_images(scenes))

    def losses(self, scenes: Scenes, preprocessed: View, step: int, comm: Communicator) -> dict[str, Tensor]:
        return losses.teach(self.autoencoder, self._visible(scenes), preprocessed, self.seed, step, comm).terms

    def joint_losses(
        self, scenes: Scenes, preprocessed: View, step: int, comm: Communicator, recompose: Recompose
    ) -> tuple[dict[str, Tensor], Scenes]:
        lesson = losses.teach(self.autoencoder, self._visible(scenes), preprocessed, self.seed, step, comm)
        seen = self.autoencoder.review(lesson.percepts, lesson.useful > 0.5, preprocessed)
        cc = self._consistency(seen, scenes, step, comm, recompose)
        return lesson.terms | {"cc": cc}, self._describe(seen, scenes).observed

    @torch.no_grad()
    def calibrate(self, comm: Communicator) -> None:
        assert self.survey is not None, "call prepare() first"
        scenes = self.survey.scenes.to(self._device)
        seen = self.autoencoder.see(_images(scenes))
        self.readout.fit(self.autoencoder, seen, scenes)
        encoding = self._describe(seen, scenes)
        self.inverse_readout.fit(encoding.objects, encoding.trusted, encoding.slots, encoding.background)
        _broadcast(self.readout, comm)
        _broadcast(self.inverse_readout, comm)

    def failure(self, source: Source, comm: Communicator) -> str | None:
        scenes = self._visible(draw_sample(source, "train", comm, CHECKED_OBJECTS).to(self._device))
        return binding_failure(self.autoencoder, _images(scenes), scenes.count, comm) or self._too_few_anchors()

    def unread(self, spreads: Sequence[float]) -> list[int]:
        errors = torch.cat([self.readout.error, self.readout.scene_error]).tolist()
        attributes = (*self.found.attributes, *self.found.scene_attributes)
        limits = [
            CATEGORY_ERROR if each.categories else spread for each, spread in zip(attributes, spreads, strict=True)
        ]
        return [index for index, limit in enumerate(limits) if errors[index] > limit]

    def assess(self, scenes: Scenes, comm: Communicator, recompose: Recompose) -> dict[str, Tensor]:
        few = first_scenes(scenes, comm, CHECKED_OBJECTS)
        return {"recomposition": self._consistency(self.autoencoder.see(_images(few)), few, 0, comm, recompose)}

    @property
    def _device(self) -> torch.device:
        return self.autoencoder.preprocessor.contrast.device

    def _visible(self, scenes: Scenes) -> Scenes:
        """What this mode of supervision may read."""
        if self.found.supervision != "none":
            return scenes
        return replace(scenes, count=torch.full_like(scenes.count, -1), labels=scenes.labels[:, :0])

    def _describe(self, seen: Seen, scenes: Scenes) -> SpriteEncoding:
        present = seen.percepts.present
        values, scene_values = self.readout(seen)
        objects = replace(
            scenes,
            count=present.sum(1),
            labels=torch.where(present & bool(self.found.labels), seen.percepts.kind.argmax(-1), -1),
            values=torch.where(present[..., None], values.double(), torch.nan),
            scene_values=scene_values.double(),
            images=None,
        )
        return SpriteEncoding(objects, seen.trusted, seen.percepts, seen.background, self.autoencoder, self.image_size)

    def _consistency(self, seen: Seen, scenes: Scenes, step: int, comm: Communicator, recompose: Recompose) -> Tensor:
        with torch.no_grad():
            shuffled = self._describe(shuffle_objects(seen, scenes.identity, self.seed, step, comm), scenes)
            origin = torch.arange(self.found.max_objects, device=self._device).expand(len(scenes), -1)
            drawn = self.draw(recompose(shuffled.objects), shuffled, origin)
        return consistency_loss(self.autoencoder, drawn.slots, drawn.background, comm)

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
