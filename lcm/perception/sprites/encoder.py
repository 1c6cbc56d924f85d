"""The sprite autoencoder as an `Encoder` and a `Renderer`."""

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
from lcm.graph import ReadingScore
from lcm.perception import annotations, scores
from lcm.perception.interfaces import Encoder, Encoding, Recompose
from lcm.perception.nulls import Nulls
from lcm.perception.settings import PerceptionSettings
from lcm.perception.sprites import named, thresholds
from lcm.perception.sprites.anchored import AnchoredReadout
from lcm.perception.sprites.autoencoder import Autoencoder
from lcm.perception.sprites.binding import binding_failure
from lcm.perception.sprites.calibration import calibration_set
from lcm.perception.sprites.consistency import consistency_loss, shuffle_objects
from lcm.perception.sprites.inverse_readout import InverseReadout
from lcm.perception.sprites.losses import loss_terms
from lcm.perception.sprites.preprocessing import Preprocessed, Size
from lcm.perception.sprites.slots import Decomposition, Slots


@dataclass(frozen=True)
class SpriteEncoding(Encoding):
    """Objects with the slots that draw them."""

    slots: Slots
    background: Tensor  # [S, RANK]
    autoencoder: Autoencoder
    size: Size

    @property
    def observed(self) -> Scenes:
        """Only the first objects, as many as training has slots for, which bounds the pairs that the search tries."""
        objects, most = super().observed, self.autoencoder.capacity
        labels, values = objects.labels[:, :most], objects.values[:, :most]
        intervened = objects.intervened_throughout(labels.shape[1])
        return replace(
            objects, count=objects.count.clamp_max(most), labels=labels, values=values, intervened=intervened
        )

    def masks(self) -> Tensor:
        return self.autoencoder.segment(self.slots, self.size)

    def image(self) -> Tensor:
        return self.autoencoder.render(self.slots, self.background, self.size).permute(0, 2, 3, 1)


class SpriteEncoder(Encoder):
    """The autoencoder, a readout from its slots to attributes, and the inverse of that readout."""

    estimates = True

    def __init__(self, schema: Schema, settings: PerceptionSettings, seed: int) -> None:
        super().__init__()
        if schema.image_size is None:
            raise InputError(f"supervision `{schema.supervision}` needs images, and the data has none")
        self.seed, self.image_size, self.found = seed, schema.image_size, _found(schema, settings)
        self.calibration: Scenes | None = None
        labels, anchored = max(1, len(self.found.labels)), schema.supervision == "anchored"
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.autoencoder = Autoencoder(schema.image_size, labels, self.found.max_objects, settings)
        self.pinned_by = "annotations" if anchored else "architecture"
        size = settings.code_size
        self.readout = AnchoredReadout(self.found, size) if anchored else named.NamedReadout(labels, size)
        self.inverse_readout = InverseReadout(self.found, size)
        self.nulls = Nulls(self.found)

    @property
    def renderer(self) -> Self:
        return self

    @torch.no_grad()
    def encode(self, scenes: Scenes) -> SpriteEncoding:
        return self._describe(self.autoencoder.encode(_images(scenes)), scenes)

    @torch.no_grad()
    def draw(self, objects: Scenes, source: Encoding | None = None, origin: Tensor | None = None) -> SpriteEncoding:
        label = torch.where(objects.labels < 0, self.nulls.labels.byte().argmax(), objects.labels)
        old = (source.objects, source.slots, source.background) if isinstance(source, SpriteEncoding) else None
        if old is not None and origin is not None:  # An object whose label is null keeps its look.
            before = old[1].label.argmax(-1).gather(1, origin.clamp_min(0))
            label = torch.where((objects.labels < 0) & (origin >= 0), before, label)
        one_hot = nn.functional.one_hot(label, len(self.nulls.labels)).to(self.autoencoder.preprocessor.contrast)
        slots, background = self.inverse_readout(objects := self.nulls(objects, label), one_hot, old, origin)
        return SpriteEncoding(objects, objects.present, slots, background, self.autoencoder, self.image_size)

    def centres(self, objects: Scenes) -> Tensor:
        return self.draw(objects).slots.centre

    def prepare(self, source: Source, comm: Communicator) -> None:
        """Keep the scenes that `calibrate` needs, and fit backgrounds and scale unless a checkpoint has them."""
        anchored = self.found.supervision == "anchored"
        scenes = calibration_set(source, comm, annotations=anchored)
        self.calibration = annotations.without_outliers(scenes, self.found) if anchored else scenes
        preprocessor = self.autoencoder.preprocessor
        if not preprocessor.fitted:
            preprocessor.fit(_images(self.calibration[: thresholds.CALIBRATION_SCENES]))
            _broadcast(preprocessor, comm)

    def warm_start(self, old: Encoder) -> None:
        """Take the networks of `old`, with labels matched by name. Backgrounds and the readout are fitted anew."""
        if isinstance(old, SpriteEncoder):
            theirs = old.found.labels
            rows = {new: theirs.index(name) for new, name in enumerate(self.found.labels) if name in theirs}
            self.autoencoder.warm_start(old.autoencoder, rows if self.found.labels else {0: 0})

    def preprocess(self, scenes: Scenes) -> Preprocessed:
        return self.autoencoder.preprocessor(_images(scenes))

    def losses(self, scenes: Scenes, preprocessed: Preprocessed, step: int, comm: Communicator) -> dict[str, Tensor]:
        return loss_terms(self.autoencoder, self._visible(scenes), preprocessed, self.seed, step, comm)[0]

    def joint_losses(
        self, scenes: Scenes, preprocessed: Preprocessed, step: int, comm: Communicator, recompose: Recompose
    ) -> tuple[dict[str, Tensor], Scenes]:
        terms, slots, presence = loss_terms(
            self.autoencoder, self._visible(scenes), preprocessed, self.seed, step, comm
        )
        parts = self.autoencoder.select(slots, presence > 0.5, preprocessed)
        cc = self._cc(parts, scenes, step, comm, recompose)
        return terms | {"cc": cc}, self._describe(parts, scenes).observed

    @torch.no_grad()
    def calibrate(self, comm: Communicator) -> None:
        parts, scenes = self._calibration()
        self.readout.fit(self.autoencoder, parts, scenes)
        self.inverse_readout.fit(self._describe(parts, scenes).objects, parts)
        _broadcast(self.readout, comm)
        _broadcast(self.inverse_readout, comm)

    def failure(self, source: Source, comm: Communicator) -> str | None:
        scenes = self._visible(draw_sample(source, "train", comm, thresholds.CHECKED_OBJECTS).to(self._device))
        return binding_failure(self.autoencoder, _images(scenes), scenes.count, comm) or self._too_few_anchors()

    @torch.no_grad()
    def validate(self, source: Source, comm: Communicator) -> list[ReadingScore]:
        parts, scenes = self._calibration()
        labels, attributes = self._label_skill(source, comm), self.readout.score(self.autoencoder, parts, scenes)
        skills = comm.broadcast(torch.cat([labels, attributes], 1))
        self.nulls.unread.copy_(scores.unread(skills))
        if self.found.supervision == "anchored":
            self.nulls.absent.copy_(annotations.absent_attributes(scenes, labels.shape[1]))
        else:  # Reliability is only an upper bound of accuracy.
            skills[:, labels.shape[1] :] = torch.nan
        return self.nulls.described(skills)

    def annotations_suffice(self) -> bool:
        if self.calibration is None or self.found.supervision != "anchored":
            return False
        annotated = self.calibration.values[: thresholds.CALIBRATION_SCENES].isfinite().flatten(1).any(1)
        return annotations.suffice(self.calibration, float(annotated.double().mean()), len(self.found.labels))

    def assess(self, scenes: Scenes, comm: Communicator, recompose: Recompose) -> dict[str, Tensor]:
        few = first_scenes(scenes, comm, thresholds.CHECKED_OBJECTS)
        parts, most = self.autoencoder.encode(_images(few)), self.autoencoder.capacity
        parts = replace(parts[:, :most], background=parts.background)
        return {"recomposition": self._cc(parts, few, 0, comm, recompose)}

    @property
    def _device(self) -> torch.device:
        return self.autoencoder.pretrained.device

    def _calibration(self) -> tuple[Decomposition, Scenes]:
        assert self.calibration is not None, "call prepare() first"
        scenes = self.calibration.to(self._device)
        return self.autoencoder.encode(_images(scenes)), scenes

    def _label_skill(self, source: Source, comm: Communicator) -> Tensor:
        """[2, L], on validation scenes whose objects all have labels: the networks may know the others by heart."""
        scenes = self._visible(draw_sample(source, "validation", comm, thresholds.CHECKED_OBJECTS).to(self._device))
        scenes = scenes[(scenes.labels >= 0).sum(1) == scenes.count]
        slots = self.autoencoder.encode(_images(scenes)).slots
        listed = scenes.labels[..., None] == torch.arange(slots.label.shape[2], device=self._device)
        counts = (comm.gather(each.sum(1).double()) for each in (slots.label * slots.present[..., None], listed))
        return scores.skill(scores.label_terms(*counts), scores.clusters(replace(scenes, images=None).gathered(comm)))

    def _visible(self, scenes: Scenes) -> Scenes:
        """What this mode of supervision may read."""
        if self.found.supervision != "none":
            return scenes
        return replace(scenes, count=torch.full_like(scenes.count, -1), labels=scenes.labels[:, :0])

    def _describe(self, parts: Decomposition, scenes: Scenes) -> SpriteEncoding:
        present, label, (values, scene_values) = parts.slots.present, parts.slots.label.argmax(-1), self.readout(parts)
        labels = torch.where(present & ~self.nulls.labels[label] & bool(self.found.labels), label, -1)
        intervened = scenes.intervened_throughout(present.shape[1])
        objects = replace(scenes, count=present.sum(1), labels=labels, images=None, intervened=intervened)
        objects = self.nulls(replace(objects, values=values.double(), scene_values=scene_values.double()), label)
        return SpriteEncoding(objects, parts.trusted, parts.slots, parts.background, self.autoencoder, self.image_size)

    def _cc(self, parts: Decomposition, scenes: Scenes, step: int, comm: Communicator, recompose: Recompose) -> Tensor:
        with torch.no_grad():
            shuffled = self._describe(shuffle_objects(parts, scenes.identity, [self.seed, step], comm), scenes)
            origin = torch.arange(self.found.max_objects, device=self._device).expand(len(scenes), -1)
            drawn = self.draw(recompose(shuffled.objects), shuffled, origin)
        return consistency_loss(self.autoencoder, drawn.slots, drawn.background, comm)

    def _too_few_anchors(self) -> str | None:
        if self.calibration is None or self.found.supervision != "anchored" or not self.found.attributes:
            return None
        annotated = int(self.calibration.values.isfinite().any(2).sum())
        if annotated >= (fewest := thresholds.FEWEST_ANCHORS):
            return None
        return f"only {annotated} training objects have attributes, and {fewest} are needed to learn to read them"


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
