"""Images to slots and back."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from lcm.devices import constant
from lcm.perception.settings import PerceptionSettings
from lcm.perception.sprites import thresholds
from lcm.perception.sprites.credit import assign_credit, distance, saliency
from lcm.perception.sprites.decoder import Layers, SpriteDecoder, Sprites, arrange, owners
from lcm.perception.sprites.networks import CELL, Detector, GlimpseEncoder, background_residual, peaks
from lcm.perception.sprites.preprocessing import Preprocessed, Preprocessor, Size
from lcm.perception.sprites.slots import Decomposition, Slots
from lcm.perception.sprites.tensors import slots_needed

_BY_LABEL = ("glimpse.classifier.weight", "glimpse.classifier.bias", "decoder.labels")


class Autoencoder(nn.Module):
    """A detector, a glimpse encoder and an additive decoder. `capacity` is the number of slots in training."""

    pretrained: Tensor

    def __init__(self, image_size: Size, labels: int, capacity: int, settings: PerceptionSettings) -> None:
        super().__init__()
        self.capacity, self.settings = capacity, settings
        self.preprocessor = Preprocessor(image_size, settings.resolution)
        self.detector = Detector()
        self.glimpse = GlimpseEncoder(settings.window, settings.code_size, labels)
        self.decoder = SpriteDecoder(settings.code_size, labels)
        self.register_buffer("pretrained", torch.tensor(0))

    @torch.no_grad()
    def warm_start(self, old: "Autoencoder", rows: dict[int, int]) -> None:
        """Copy the networks of `old`, or only its detector if their shapes differ. `rows` maps our labels to its."""
        self.pretrained.fill_(1)
        alike = (old.settings.window, old.settings.code_size) == (self.settings.window, self.settings.code_size)
        for (name, mine), theirs in zip(self.named_parameters(), old.parameters(), strict=True):
            if alike and name in _BY_LABEL:
                mine[list(rows)] = theirs[list(rows.values())].to(mine)
            elif alike or name.startswith("detector"):
                mine.copy_(theirs)

    @torch.no_grad()
    def encode(self, images: Tensor) -> Decomposition:
        """g_e on uint8 [S, H, W, 3], padded to `capacity` or to the most objects found, if those are more."""
        chunks = self._chunks(len(images), self.preprocessor.frame, self.capacity)
        batches = (self.preprocessor(images[rows]) for rows in chunks)
        return self._joined([self._measure(*self._detect(batch), batch) for batch in batches])

    @torch.no_grad()
    def select(self, slots: Slots, chosen: Tensor, batch: Preprocessed) -> Decomposition:
        """As `encode`, for the `chosen` [S, K] of the slots that a training step has already inferred."""
        kept = replace(_hardened(slots), present=chosen).take(_first(chosen))
        return self._joined([self._measure(kept, self.decoder(kept), batch)])

    def decode(self, slots: Slots, code: Tensor, size: Size) -> tuple[Tensor, Layers, Sprites]:
        """f_c ∘ f_d on backgrounds of `code` [S, RANK]: images [S, 3, *size], and what they are made of."""
        backgrounds, sprites = self.preprocessor.backgrounds(code, size), self.decoder(slots)
        layers = arrange(slots, sprites, backgrounds, self.preprocessor.grid(size))
        return layers.compose(slots.colour).view_as(backgrounds).clamp(0, 1), layers, sprites

    @torch.no_grad()
    def render(self, slots: Slots, code: Tensor, size: Size) -> Tensor:
        """The images of `decode`, in bounded memory."""
        return torch.cat([self.decode(some, code[rows], size)[0] for rows, some in self._trimmed(slots, size)])

    @torch.no_grad()
    def segment(self, slots: Slots, size: Size) -> Tensor:
        """Instance masks [S, *size], likewise."""
        grid = self.preprocessor.grid(size)
        masks = [owners(some, self.decoder.outlines(some), grid) for _, some in self._trimmed(slots, size)]
        return torch.cat(masks).unflatten(1, size)

    def _detect(self, batch: Preprocessed) -> tuple[Slots, Sprites]:
        """Decode every peak, and keep those whose gain exceeds 2·smallest_object·σ(−height)."""
        residual = background_residual(batch.images, batch.backgrounds, self.preprocessor.contrast)
        heights, points = peaks(self.detector(residual), thresholds.MOST_OBJECTS, thresholds.CANDIDATE)
        needed = slots_needed(heights > thresholds.CANDIDATE)
        heights, points = heights[:, :needed], points[:, :needed]
        slots = _hardened(self.glimpse(residual, points, heights > thresholds.CANDIDATE).mean)

        batch, sprites = batch.subsampled(0), self.decoder(slots)
        layers = arrange(slots, sprites, batch.backgrounds, batch.grid)
        colours = layers.best_colours(batch.images.flatten(2))
        salient = saliency(batch.images, batch.backgrounds, self.decoder.shadow_weight())
        gains, _ = assign_credit(batch.images, salient, layers, colours, self.preprocessor.contrast)
        margin = gains / (2 * self.settings.smallest_object * (-heights).sigmoid())
        chosen = slots.present & (margin > 1)
        chosen &= (chosen.cumsum(1) <= self.capacity) | (margin > thresholds.SURPLUS_MARGIN)
        places = _first(chosen)
        return replace(slots, present=chosen).take(places), sprites.take(places)

    def _measure(self, slots: Slots, sprites: Sprites, batch: Preprocessed) -> Decomposition:
        """Colours by least squares with one Cauchy reweighting; boxes; and which objects are trusted."""
        batch, frame = batch.subsampled(CELL**2 - 1), self.preprocessor.frame
        pixels, layers = batch.images.flatten(2), arrange(slots, sprites, batch.backgrounds, batch.grid)
        error = distance(pixels, layers.compose(layers.best_colours(pixels)))[:, None] / self.preprocessor.contrast
        colours = layers.best_colours(pixels, 1 / (1 + (error / thresholds.COLOUR_OUTLIER) ** 2))
        shown, wrong = layers.masks.sum(2), (layers.masks @ error.mT)[..., 0]
        centre, half = sprites.boxes(slots)
        inside = ((centre + half).minimum(constant(frame[::-1], centre)) - (centre - half).relu()).relu()
        visible = shown / layers.opacity.sum(2) * (inside / (2 * half)).prod(-1)
        trusted = (visible > thresholds.TRUSTED_VISIBLE) & (wrong < thresholds.TRUSTED_ERROR * shown)
        boxes = torch.cat([centre, half], -1) / frame[1]
        return Decomposition(replace(slots, colour=colours), batch.code, boxes, trusted)

    def _joined(self, parts: list[Decomposition]) -> Decomposition:
        count = torch.cat([part.slots.present.sum(1, keepdim=True) for part in parts])
        places = torch.arange(max(self.capacity, *(part.boxes.shape[1] for part in parts)), device=count.device)
        present = places < count
        label, latents, boxes, trusted = (
            torch.cat([column[:, places.clamp_max(column.shape[1] - 1)] for column in columns])
            for columns in zip(*((p.slots.label, p.slots.latents, p.boxes, p.trusted) for p in parts), strict=True)
        )
        background = torch.cat([part.background for part in parts])
        return Decomposition(Slots.from_latents(present, label, latents), background, boxes, present & trusted)

    def _trimmed(self, slots: Slots, size: Size) -> Iterator[tuple[slice, Slots]]:
        for rows in self._chunks(len(slots.present), size, slots.present.shape[1]):
            yield rows, slots[rows, : slots_needed(slots.present[rows])]

    def _chunks(self, scenes: int, size: Size, slots: int) -> list[slice]:
        """Small enough to stay in a CPU's cache, or in a GPU's memory; one even for no scenes."""
        pixels = max(slots, 1) * size[0] * size[1]
        length = min(64, 1 + 2**22 // pixels) if self.pretrained.is_cpu else 1 + 2**25 // pixels
        return [slice(first, first + length) for first in range(0, max(scenes, 1), length)]


def _hardened(slots: Slots) -> Slots:
    return replace(slots, label=functional.one_hot(slots.label.argmax(-1), slots.label.shape[-1]).to(slots.label))


def _first(chosen: Tensor) -> Tensor:
    """[S, K] bool -> [S, K']: the indexes of each scene's slots, the chosen ones first."""
    return (~chosen).byte().argsort(dim=1, stable=True)[:, : slots_needed(chosen)]
