"""Images to percepts and back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from lcm.perception.settings import PerceptionSettings
from lcm.perception.sprites.credit import assign_credit, distance, salience
from lcm.perception.sprites.decoder import Layers, SpriteDecoder, Sprites, arrange, owners
from lcm.perception.sprites.networks import CANDIDATE, CELL, Detector, GlimpseReader, peaks, stimulus
from lcm.perception.sprites.preprocessing import Preprocessor, Size, View
from lcm.perception.sprites.slots import Slots
from lcm.perception.sprites.tensors import slots_needed

_BY_LABEL = ("reader.labeller.weight", "reader.labeller.bias", "decoder.labels")


@dataclass(frozen=True)
class Seen:
    """The encoder's account of a batch."""

    percepts: Slots
    background: Tensor  # [S, RANK]
    boxes: Tensor  # [S, K, 4]: x, y, half the width and half the height, in widths of the image
    trusted: Tensor  # [S, K]: the objects that show enough, and are drawn well enough, to have been read correctly

    def __getitem__(self, rows: slice) -> "Seen":
        return Seen(**{name: column[rows] for name, column in vars(self).items()})


class Autoencoder(nn.Module):
    inherited: Tensor

    def __init__(self, image_size: Size, kinds: int, slots: int, settings: PerceptionSettings) -> None:
        super().__init__()
        self.slots, self.settings = slots, settings
        self.preprocessor = Preprocessor(image_size, settings.resolution)
        self.detector = Detector()
        self.reader = GlimpseReader(settings.window, settings.code_size, kinds)
        self.decoder = SpriteDecoder(settings.code_size, kinds)
        self.register_buffer("inherited", torch.tensor(0))

    @torch.no_grad()
    def inherit(self, old: "Autoencoder", rows: dict[int, int]) -> None:
        """Copy the networks of `old`, or only its detector if their shapes differ. `rows` maps our labels to its."""
        self.inherited.fill_(1)
        if (old.settings.window, old.settings.code_size) != (self.settings.window, self.settings.code_size):
            self.detector.load_state_dict(old.detector.state_dict())
            return
        for (name, mine), theirs in zip(self.named_parameters(), old.parameters(), strict=True):
            if name in _BY_LABEL:
                mine[list(rows)] = theirs[list(rows.values())].to(mine)
            else:
                mine.copy_(theirs)

    @torch.no_grad()
    def see(self, images: Tensor) -> Seen:
        """g_e: uint8 [S, H, W, 3] -> percepts, padded to `slots`."""
        views = (self.preprocessor(images[rows]) for rows in self._chunks(len(images), self.preprocessor.frame))
        return self._joined([self._measure(*self._detect(view), view) for view in views])

    @torch.no_grad()
    def review(self, percepts: Slots, chosen: Tensor, view: View) -> Seen:
        """As `see`, for the `chosen` [S, K] of the percepts that a training step has already read."""
        kept, _ = _decided(percepts).keep(chosen)
        return self._joined([self._measure(kept, self.decoder(kept), view)])

    def paint(self, percepts: Slots, code: Tensor, size: Size) -> tuple[Tensor, Layers, Sprites]:
        """f_c ∘ f_d: images [S, 3, *size], and what they are made of."""
        backgrounds, sprites = self.preprocessor.backgrounds(code, size), self.decoder(percepts)
        layers = arrange(percepts, sprites, backgrounds, self.preprocessor.grid(size))
        return layers.compose(percepts.colour).view_as(backgrounds).clamp(0, 1), layers, sprites

    @torch.no_grad()
    def picture(self, percepts: Slots, code: Tensor, size: Size) -> Tensor:
        """Images [S, 3, *size], in bounded memory."""
        return torch.cat([self.paint(some, code[rows], size)[0] for rows, some in self._trimmed(percepts, size)])

    @torch.no_grad()
    def segment(self, percepts: Slots, size: Size) -> Tensor:
        """Instance masks [S, *size], likewise."""
        grid = self.preprocessor.grid(size)
        masks = [owners(some, self.decoder.outlines(some), grid) for _, some in self._trimmed(percepts, size)]
        return torch.cat(masks).unflatten(1, size)

    def _detect(self, view: View) -> tuple[Slots, Sprites]:
        """Read every peak, and keep those that earn their place in the picture. A higher peak needs to earn less."""
        seen = stimulus(view.images, view.backgrounds, self.preprocessor.contrast)
        heights, points = peaks(self.detector(seen), self.slots + 1)
        slots = slots_needed(heights > CANDIDATE)
        heights, points = heights[:, :slots], points[:, :slots]
        percepts = _decided(self.reader(seen, points, heights > CANDIDATE).percepts)

        view, sprites = view.sparse(0), self.decoder(percepts)
        layers = arrange(percepts, sprites, view.backgrounds, view.grid)
        colours = layers.best_colours(view.images.flatten(2))
        salient = salience(view.images, view.backgrounds, self.decoder.shadiness())
        gains = assign_credit(view.images, salient, layers, colours, self.preprocessor.contrast).gains
        chosen = percepts.present & (gains > 2 * self.settings.smallest_object * (-heights).sigmoid())
        kept, places = percepts.keep(chosen & (chosen.cumsum(1) <= self.slots))
        return kept, sprites.take(places)

    def _measure(self, percepts: Slots, sprites: Sprites, view: View) -> Seen:
        """Colours are fitted to the pixels, a second time without those that fit badly."""
        view = view.sparse(CELL**2 - 1)
        pixels = view.images.flatten(2)
        layers = arrange(percepts, sprites, view.backgrounds, view.grid)
        error = distance(pixels, layers.compose(layers.best_colours(pixels)))[:, None] / self.preprocessor.contrast
        colours = layers.best_colours(pixels, 1 / (1 + (error / 0.05) ** 2))
        shown, wrong = layers.masks.sum(2), (layers.masks @ error.mT)[..., 0]
        centre, half = sprites.boxes(percepts)
        inside = (
            (centre + half).minimum(centre.new_tensor(self.preprocessor.frame[::-1])) - (centre - half).relu()
        ).relu()
        visible = shown / layers.opacity.sum(2) * (inside / (2 * half)).prod(-1)
        return Seen(
            replace(percepts, colour=colours),
            view.code,
            boxes=torch.cat([centre, half], -1) / self.preprocessor.frame[1],
            trusted=(visible > 0.6) & (wrong < 0.25 * shown),
        )

    def _joined(self, parts: list[Seen]) -> Seen:
        slots = torch.arange(self.slots, device=self.inherited.device)

        def padded(columns: list[Tensor]) -> Tensor:
            return torch.cat([column[:, slots.clamp_max(column.shape[1] - 1)] for column in columns])

        present = slots < torch.cat([part.percepts.present.sum(1, keepdim=True) for part in parts])
        kind, numbers = (
            padded([part.percepts.kind for part in parts]),
            padded([part.percepts.numbers for part in parts]),
        )
        return Seen(
            Slots.from_numbers(present, kind, numbers),
            background=torch.cat([part.background for part in parts]),
            boxes=padded([part.boxes for part in parts]),
            trusted=present & padded([part.trusted for part in parts]),
        )

    def _trimmed(self, percepts: Slots, size: Size) -> Iterator[tuple[slice, Slots]]:
        for rows in self._chunks(len(percepts.present), size):
            yield rows, percepts[rows, : slots_needed(percepts.present[rows])]

    def _chunks(self, scenes: int, size: Size) -> list[slice]:
        """Small enough to stay in a CPU's cache, or in a GPU's memory; one even for no scenes."""
        pixels = self.slots * size[0] * size[1]
        length = min(64, 1 + 2**22 // pixels) if self.inherited.is_cpu else 1 + 2**25 // pixels
        return [slice(first, first + length) for first in range(0, max(scenes, 1), length)]


def _decided(percepts: Slots) -> Slots:
    kind = functional.one_hot(percepts.kind.argmax(-1), percepts.kind.shape[-1])
    return replace(percepts, kind=kind.to(percepts.kind))
