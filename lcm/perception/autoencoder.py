"""Images to percepts and back, and the losses that teach both directions without annotations."""

from dataclasses import dataclass, replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional

from lcm.chance import keyed_normal
from lcm.perception.background import Background
from lcm.perception.credit import assign_credit, distance, pooled, salience
from lcm.perception.decoder import Grid, Layers, SpriteDecoder, Sprites, arrange
from lcm.perception.encoder import CELL, Detector, Glimpsed, GlimpseReader, heat_loss, peaks, stimulus
from lcm.perception.percepts import Percepts, slots_needed
from lcm.perception.settings import PerceptionSettings
from lcm.scenes import Scenes
from lcm.team import Team, mean

PIXEL = 0.01  # The loss of one wrong pixel of typical contrast. The other terms are weighted against it.
_CODE_NOISE = 7001
_BOOTSTRAP = 100  # Steps in which salience stands in for the untrained detector.
_CANDIDATE = -1.5  # The logit of the heat map above which a peak is read.


@dataclass(frozen=True)
class Seen:
    """The encoder's account of a batch."""

    percepts: Percepts
    background: Tensor  # [S, RANK]
    boxes: Tensor  # [S, K, 4]: x, y, half the width and half the height, in working pixels
    visible: Tensor  # [S, K]: the share of each object that shows
    misfit: Tensor  # [S, K]: the mean error where it shows, as a share of the typical contrast

    def __getitem__(self, rows: slice) -> "Seen":
        return Seen(**{name: column[rows] for name, column in vars(self).items()})

    @property
    def trusted(self) -> Tensor:
        """[S, K]: the objects that show enough, and are drawn well enough, to have been read correctly."""
        return self.percepts.present & (self.visible > 0.6) & (self.misfit < 0.25)


class Autoencoder(nn.Module):
    inherited: Tensor

    def __init__(self, image_size: tuple[int, int], kinds: int, slots: int, settings: PerceptionSettings) -> None:
        super().__init__()
        shrink = min(1.0, settings.resolution / (image_size[0] * image_size[1]) ** 0.5)
        self.frame = (max(1, round(image_size[0] * shrink)), max(1, round(image_size[1] * shrink)))
        self.slots, self.settings = slots, settings
        self.background = Background(*self.frame)
        self.detector = Detector()
        self.reader = GlimpseReader(settings.window, settings.code_size, kinds)
        self.decoder = SpriteDecoder(settings.code_size, kinds)
        self.register_buffer("inherited", torch.tensor(0))

    @torch.no_grad()
    def inherit(self, old: "Autoencoder", rows: dict[int, int]) -> None:
        """Copy each network of `old` that has the same shape. `rows` maps our labels to its labels."""
        by_label = {"reader.labeller.weight", "reader.labeller.bias", "decoder.labels"}
        if (old.settings.window, old.settings.code_size) != (self.settings.window, self.settings.code_size):
            self.detector.load_state_dict(old.detector.state_dict())
        else:
            for (name, mine), theirs in zip(self.named_parameters(), old.parameters(), strict=True):
                if name in by_label:
                    mine[list(rows)] = theirs[list(rows.values())].to(mine)
                else:
                    mine.copy_(theirs)
        self.inherited.fill_(1)

    def pixels(self, images: Tensor) -> Tensor:
        """uint8 [S, H, W, 3] -> [S, 3, *frame] in [0, 1]."""
        scaled = images.to(self.background.mean.device).permute(0, 3, 1, 2).contiguous().to(self.background.mean) / 255
        return resize(scaled, self.frame)

    def draw(self, percepts: Percepts, backgrounds: Tensor) -> tuple[Sprites, Layers]:
        """At the size of `backgrounds`."""
        down, across = (
            (torch.arange(pixels).to(backgrounds) + 0.5) * (span / pixels)
            for pixels, span in zip(backgrounds.shape[2:], self.frame, strict=True)
        )
        sprites = self.decoder(percepts)
        return sprites, arrange(percepts, sprites, backgrounds, (down, across))

    def paint(self, percepts: Percepts, code: Tensor, size: tuple[int, int] | None = None) -> tuple[Tensor, Layers]:
        """f_c ∘ f_d: images [S, 3, *size], by default in the working frame."""
        backgrounds = resize(self.background(code), size or self.frame)
        _, layers = self.draw(percepts, backgrounds)
        return layers.compose(percepts.colour).view_as(backgrounds).clamp(0, 1), layers

    def picture(self, percepts: Percepts, code: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Images [S, 3, *size] and instance masks [S, *size], for any number of scenes."""
        images, masks = [], []
        for rows in _chunks(len(code)):
            image, layers = self.paint(percepts[rows, : slots_needed(percepts.present[rows])], code[rows], size)
            images.append(image)
            masks.append(torch.cat([layers.bare, layers.masks], 1).max(1).indices.byte().unflatten(1, size))
        return torch.cat(images), torch.cat(masks)

    def _sparse(self, images: Tensor, backgrounds: Tensor, phase: int) -> tuple[Tensor, Tensor, Grid]:
        """One pixel of each cell. Drawing costs more than the networks, and a quarter of it teaches nearly as much."""
        top, left = divmod(phase % CELL**2, CELL)
        down, across = (
            torch.arange(first, side, CELL).to(images) + 0.5
            for first, side in zip((top, left), self.frame, strict=True)
        )
        images, backgrounds = (full[..., top::CELL, left::CELL].contiguous() for full in (images, backgrounds))
        return images, backgrounds, (down, across)

    @torch.no_grad()
    def see(self, images: Tensor) -> Seen:
        """g_e for any number of scenes, padded to `slots`."""
        parts = [self._see(images[rows]) for rows in _chunks(len(images))]

        def padded(columns: list[Tensor]) -> Tensor:
            slots = torch.arange(self.slots, device=images.device)
            return torch.cat([column[:, slots.clamp_max(column.shape[1] - 1)] for column in columns])

        count = torch.cat([part.percepts.present.sum(1, keepdim=True) for part in parts])
        percepts = Percepts.from_numbers(
            torch.arange(self.slots, device=images.device) < count,
            padded([part.percepts.kind for part in parts]),
            padded([part.percepts.numbers for part in parts]),
        )
        measures = (padded([getattr(part, name) for part in parts]) for name in ("boxes", "visible", "misfit"))
        return Seen(percepts, torch.cat([part.background for part in parts]), *measures)

    def _see(self, images: Tensor) -> Seen:
        """Read every peak, and keep those that earn their place in the picture."""
        code, contrast = self.background.encode(images), self.background.contrast
        backgrounds, pixels = self.background(code), images.flatten(2)
        seen = stimulus(images, backgrounds, contrast)
        heights, points = peaks(self.detector(seen), self.slots + 1)
        slots = slots_needed(heights > _CANDIDATE)
        heights, points = heights[:, :slots], points[:, :slots]
        percepts = self.reader(seen, points, heights > _CANDIDATE).percepts
        percepts = replace(
            percepts, kind=functional.one_hot(percepts.kind.argmax(-1), percepts.kind.shape[-1]).to(code)
        )
        sparse, ground, grid = self._sparse(images, backgrounds, 0)
        layers = arrange(percepts, self.decoder(percepts), ground, grid)
        colours = layers.best_colours(sparse.flatten(2))
        gains = assign_credit(sparse, salience(sparse, ground), layers, colours, contrast).gains
        chosen = percepts.present & (gains > self.settings.smallest_object * (-heights).sigmoid() * 2)
        percepts = percepts.keep(chosen & (chosen.cumsum(1) <= self.slots))

        sprites, layers = self.draw(percepts, backgrounds)
        error = distance(pixels, layers.compose(layers.best_colours(pixels)))[:, None] / contrast
        colours = layers.best_colours(pixels, 1 / (1 + (error / 0.05) ** 2))
        shown = layers.masks.sum(2)
        return Seen(
            replace(percepts, colour=colours),
            code,
            boxes=torch.cat(sprites.boxes(percepts), -1),
            visible=shown / sprites.areas(percepts),
            misfit=(layers.masks * error).sum(2) / shown,
        )

    def losses(self, scenes: Scenes, images: Tensor, seed: int, step: int, team: Team) -> dict[str, Tensor]:
        """`scenes` gives the identities, and the counts and labels where they are known."""
        contrast, settings = self.background.contrast, self.settings
        backgrounds = self.background(self.background.encode(images))
        seen = stimulus(images, backgrounds, contrast)
        images, backgrounds, grid = self._sparse(images, backgrounds, step)
        salient = salience(images, backgrounds)
        heat = self.detector(seen)
        guide = (
            heat.detach()
            if step >= _BOOTSTRAP or self.inherited
            else pooled(salient / contrast) - settings.smallest_object
        )
        points, present = self._propose(guide, scenes.count)
        glimpsed = self.reader(seen, points, present)
        labels = _match_labels(glimpsed, scenes)

        percepts = glimpsed.percepts
        draws = keyed_normal(scenes.identity, (_CODE_NOISE, seed, step), percepts.code.shape[1:])
        given = functional.one_hot(labels.clamp_min(0), percepts.kind.shape[-1])
        sampled = replace(
            percepts,
            code=percepts.code + glimpsed.code_spread * draws.to(images),
            kind=torch.where(labels[..., None] >= 0, given, percepts.kind.detach()),
        )
        sprites = self.decoder(sampled)
        layers = arrange(sampled, sprites, backgrounds, grid)
        colours = layers.best_colours(images.flatten(2))
        error = CELL**2 * distance(layers.compose(colours), images.flatten(2)).sum() / contrast

        credit = assign_credit(images, salient, layers, colours, contrast)
        useful = present * (credit.gains / settings.smallest_object - 0.5).clamp(0, 1)
        mass, missed = peaks(credit.unexplained, 1)
        centres = torch.cat([percepts.centre.detach(), missed], 1)
        heights = torch.cat([useful, (mass / settings.smallest_object - 0.5).clamp(0, 1)], 1)

        information = ((percepts.code**2 + glimpsed.code_spread**2 - 1) / 2 - glimpsed.code_spread.log()).sum(-1)
        restraint = (
            100 * sprites.drift()
            + 0.01 * sprites.shading.sum((-2, -1))
            + 0.01 * (percepts.shade.square().sum(-1) + percepts.depth[..., 0] ** 2)
        )
        totals = {
            "reconstruction": error,
            "detection": heat_loss(heat, centres, heights),
            "labels": -5 * ((glimpsed.label_scores * given).sum(-1) * useful * (labels >= 0)).sum(),
            "codes": ((settings.code_cost * information + restraint) * present).sum(),
        }
        return {name: PIXEL * mean(team, total, len(images)) for name, total in totals.items()}

    def _propose(self, heat: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        """As many peaks as the scene has objects or, if that is unknown, those that are high enough."""
        heights, points = peaks(heat, self.slots)
        listed = torch.arange(heights.shape[1], device=count.device) < count[:, None]
        present = torch.where(count[:, None] < 0, heights > _CANDIDATE, listed & heights.isfinite())
        return points[:, : slots_needed(present)], present[:, : slots_needed(present)]


def _chunks(scenes: int) -> list[slice]:
    """Small enough to stay in a processor's cache; one even for no scenes."""
    return [slice(first, first + 64) for first in range(0, max(scenes, 1), 64)]


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    return images if images.shape[2:] == size else functional.interpolate(images, size, mode="bilinear", antialias=True)


def _match_labels(glimpsed: Glimpsed, scenes: Scenes) -> Tensor:
    """[S, K]: each scene's bag of labels, dealt to its slots in the likeliest way; −1 where there is none."""
    scores, bags = glimpsed.label_scores.detach().nan_to_num().cpu().numpy(), scenes.labels.cpu().numpy()
    labels = torch.full(scores.shape[:2], -1).numpy()
    for scene, count in enumerate(glimpsed.percepts.present.sum(1).tolist()):
        bag = bags[scene][bags[scene] >= 0]
        slots, entries = linear_sum_assignment(scores[scene, :count][:, bag], maximize=True)
        labels[scene, slots] = bag[entries]
    return torch.from_numpy(labels).to(scenes.count.device)
