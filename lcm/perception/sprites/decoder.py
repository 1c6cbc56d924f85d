"""f_d, which draws each object alone as a sprite, and f_c, which adds the layers under masks that sum to 1."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lcm.perception.sprites.slots import SHADE_CODE, Batched, Slots
from lcm.perception.sprites.tensors import counting, ridge_solve
from lcm.perception.sprites.thresholds import FAINT_SHADING

Grid = tuple[Tensor, Tensor]  # The y of each row and the x of each column, in working pixels.

SIDE = 24  # Texels per side of a sprite.
RADIUS = 4.5  # Texels: the root-mean-square radius at which every shape is drawn.
_SHADE_REACH = 1.6  # The shading layer is this much wider than the sprite.
_SOLID = 12.0  # The largest logit of opacity.


@dataclass(frozen=True)
class Sprites(Batched):
    """Each field is [S, K, SIDE, SIDE], in the object's own frame."""

    logits: Tensor  # of opacity
    texture: Tensor  # the factor on the object's colour, with mean 1
    shading: Tensor  # −log of the factor on the background

    def drift(self) -> Tensor:
        """[S, K]: ‖centroid‖² + (radius − 1)² in the canonical frame. At 0, a slot's centre and radius are true."""
        opacity, texels = self.logits.sigmoid(), _texels(self.logits) / RADIUS
        profiles = torch.stack([opacity.sum(-2), opacity.sum(-1)], -2) / opacity.sum((-2, -1))[..., None, None]
        return (profiles @ texels).square().sum(-1) + ((profiles @ texels**2).sum(-1).sqrt() - 1) ** 2

    def boxes(self, slots: Slots) -> tuple[Tensor, Tensor]:
        """The centre [S, K, 2] and the half sides [S, K, 2] of each whole shape's bounding box, in pixels."""
        profiles = torch.stack([self.logits.amax(-2), self.logits.amax(-1)], -2).sigmoid()
        sides, scale = profiles.sum(-1), slots.radius / RADIUS
        return slots.centre + scale * (profiles @ _texels(profiles)) / sides, scale * sides / 2

    def areas(self, slots: Slots) -> Tensor:
        """[S, K], in pixels, hidden parts included."""
        return self.logits.sigmoid().sum((-2, -1)) * (slots.radius[..., 0] / RADIUS) ** 2


class SpriteDecoder(nn.Module):
    """Two MLPs, from a slot's label and code to its sprite."""

    def __init__(self, code_size: int, labels: int, width: int = 128) -> None:
        super().__init__()
        self.code_size = code_size
        self.labels = nn.Parameter(torch.randn(labels, 16) * 0.5)
        self.body = _network(16 + code_size, width, 2 * SIDE**2)
        self.shade = _network(16 + code_size + SHADE_CODE, width // 2, SIDE**2)

    def forward(self, slots: Slots) -> Sprites:
        embedded = self._embedded(slots)
        logits, tone = self._body(embedded)
        opacity, tone = logits.detach().sigmoid(), tone.sigmoid()
        level = (opacity * tone).sum((-2, -1), keepdim=True) / opacity.sum((-2, -1), keepdim=True)
        return Sprites(logits, tone + (1 - level), self._shading(embedded))

    def outlines(self, slots: Slots) -> Tensor:
        """The sprites' `logits` alone."""
        return self._body(self._embedded(slots))[0]

    @torch.no_grad()
    def shadow_weight(self) -> Tensor:
        """1 at first and wherever objects cast shadows; it falls to 0 as training finds the shading layer useless."""
        typical = nn.functional.pad(self.labels, (0, self.code_size + SHADE_CODE))
        return (self._shading(typical).mean() / FAINT_SHADING).clamp_max(1)

    def _embedded(self, slots: Slots) -> Tensor:
        return torch.cat([slots.label @ self.labels, slots.code], -1)

    def _body(self, embedded: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of opacity, SOLID · tanh((3·shape + disc) / SOLID) by way of the faster sigmoid, and of texture."""
        shape, tone = self.body(embedded[..., :-SHADE_CODE]).unflatten(-1, (2, SIDE, SIDE)).unbind(2)
        texels = _texels(shape)
        disc = (1.4 * RADIUS - texels.hypot(texels[:, None])).clamp(-5, 2)
        squashed = torch.add(disc * (2 / _SOLID), shape, alpha=6 / _SOLID).sigmoid_()
        return torch.rsub(squashed, -_SOLID, alpha=-2 * _SOLID), tone

    def _shading(self, embedded: Tensor) -> Tensor:
        return 0.8 * (self.shade(embedded).unflatten(-1, (SIDE, SIDE)) - 3).sigmoid_()


@dataclass(frozen=True)
class Layers:
    """A scene before its objects are coloured."""

    opacity: Tensor  # [S, K, P]: of each object alone
    masks: Tensor  # [S, K, P]: what shows of it
    bare: Tensor  # [S, 1, P]: the background's mask; with `masks` it sums to 1
    texture: Tensor  # [S, K, P]
    ground: Tensor  # [S, 3, P]: the shaded background

    def compose(self, colours: Tensor) -> Tensor:
        """f_c: colours [S, K, 3] -> [S, 3, P] = bare · ground + Σ_i mask_i · texture_i · colour_i."""
        return torch.baddbmm(self.bare * self.ground, colours.mT, self.masks * self.texture)

    @torch.no_grad()
    def best_colours(self, images: Tensor, weights: Tensor | None = None) -> Tensor:
        """[S, K, 3]: the colours with which `compose` is nearest to `images` [S, 3, P], by least squares."""
        design = self.masks * self.texture
        weighted = design if weights is None else design * weights
        return ridge_solve(weighted @ design.mT, weighted @ (images - self.bare * self.ground).mT, 1e-2).clamp(0, 1)


def arrange(slots: Slots, sprites: Sprites, backgrounds: Tensor, grid: Grid) -> Layers:
    """Place the sprites on `backgrounds` [S, 3, H, W], whose pixels lie at `grid` (Jaderberg et al., 2015).

    With opacities α and depths d, mask_i ∝ α_i · Π_j (1 − α_j)^σ(d_j − d_i), and the background's ∝ Π_j (1 − α_j).
    """
    present = slots.present.to(backgrounds.dtype)
    scale = slots.radius / RADIUS
    down, across = _placement(slots.centre, scale, grid)
    opacity, shown, bare = _occlude(slots, sprites.logits, down, across)
    texture = (down.detach() @ sprites.texture @ across.detach().mT).flatten(2)

    down, across = _placement(slots.centre + slots.shade, _SHADE_REACH * scale, grid)
    shading = down.transpose(1, 2).flatten(2) @ ((sprites.shading * present[..., None, None]) @ across.mT).flatten(1, 2)
    ground = (backgrounds * (-shading[:, None]).exp_()).flatten(2)

    share = (shown.sum(1, keepdim=True) + bare).reciprocal()
    return Layers(opacity, shown * share, bare * share, texture, ground)


def owners(slots: Slots, outlines: Tensor, grid: Grid) -> Tensor:
    """[S, P] uint8: which mask of `arrange` is largest at each pixel; 0 for the background and i + 1 for object i."""
    _, shown, bare = _occlude(slots, outlines, *_placement(slots.centre, slots.radius / RADIUS, grid))
    largest, owner = bare[:, 0], torch.zeros_like(bare[:, 0], dtype=torch.uint8)
    for slot, mask in enumerate(shown.unbind(1)):
        largest, owner = largest.maximum(mask), owner.maximum((mask > largest).byte().mul_(slot + 1))
    return owner


def _occlude(slots: Slots, logits: Tensor, down: Tensor, across: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each object's opacity [S, K, P], and what shows of it and of the background [S, 1, P], not yet summing to 1."""
    floor = torch.where(slots.present, _SOLID, torch.inf)[..., None, None]
    opacity = (down @ (logits + _SOLID) @ across.mT).sub_(floor).sigmoid_().flatten(2)
    in_front = (slots.depth.mT - slots.depth).sigmoid() * (1 - opacity.new_ones(opacity.shape[1]).diag())
    clear = torch.rsub(opacity, 1, alpha=0.9999).log()
    return opacity, opacity * (in_front @ clear).exp_(), clear.sum(1, keepdim=True).clamp_min(-30).exp_()


def _placement(centre: Tensor, scale: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """The matrices [S, K, H, SIDE] and [S, K, W, SIDE] that interpolate a sprite linearly onto the pixels."""
    matrices = []
    for pixels, middle in zip(grid, (centre[..., 1:], centre[..., :1]), strict=True):
        at = (pixels - middle) / scale + (SIDE - 1) / 2
        below = at.detach().floor()
        texels = torch.stack([below, below + 1], -1)
        weights = torch.stack([below + 1 - at, at - below], -1) * ((texels >= 0) & (texels < SIDE))
        matrices.append(at.new_zeros(*at.shape, SIDE).scatter_add(-1, texels.long().clamp(0, SIDE - 1), weights))
    return matrices[0], matrices[1]


def _texels(like: Tensor) -> Tensor:
    return counting(SIDE, like) - (SIDE - 1) / 2


def _network(inputs: int, width: int, outputs: int) -> nn.Sequential:
    hidden = nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))
