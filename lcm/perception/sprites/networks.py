"""g_e's two networks: a heat map of object centres, and a reader of one glimpse at each peak."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from lcm.perception.sprites.slots import SHADE_CODE, Slots
from lcm.perception.sprites.tensors import counting, rows_needed

CELL = 2  # Pixels per cell of the heat map.
CANDIDATE = -1.5  # The logit above which a peak is worth reading.
_PEAK_WIDTH = 1.5  # Pixels.
_CHANNELS = 4


def stimulus(images: Tensor, backgrounds: Tensor, contrast: Tensor) -> Tensor:
    """[S, 4, H, W]: what differs from the background, and by how much."""
    red, green, blue = ((images - backgrounds) * (2 / contrast)).unbind(1)
    amount = (red * red).addcmul_(green, green).addcmul_(blue, blue)
    return torch.stack([red, green, blue, amount / (amount + 0.3)], -1).permute(0, 3, 1, 2)


class Detector(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.stem = nn.Conv2d(_CHANNELS, width, 8, 4, 2)
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(4))
        self.head = nn.Linear(width, 4)
        _initialise(self, self.head)

    def forward(self, seen: Tensor) -> Tensor:
        """[S, 4, H, W] -> logits [S, ⌈H / CELL⌉, ⌈W / CELL⌉]."""
        height, width = seen.shape[2:]
        padded = functional.pad(seen, (0, -width % 4, 0, -height % 4)) if height % 4 or width % 4 else seen
        with mixed_precision(seen):
            hidden = self.stem(padded).relu_()
            for first, second in zip(self.blocks[::2], self.blocks[1::2], strict=True):
                hidden = (hidden + second(first(hidden).relu_())).relu_()
        quarters = self.head(hidden.to(seen.dtype).permute(0, 2, 3, 1)).unflatten(-1, (2, 2))
        logits = quarters.transpose(2, 3).flatten(3).flatten(1, 2) - 4
        return logits[:, : -(-height // CELL), : -(-width // CELL)]


def peaks(heat: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest cells in turn, none next to an earlier one: heights [S, count] and points [S, count, 2].

    They need not be local maxima, so two overlapping objects under one long peak can both be read.
    """
    rows, columns = (torch.arange(side, device=heat.device) for side in heat.shape[1:])
    heights, cells = [], []
    for _ in range(count):
        height, cell = heat.flatten(1).max(1)
        row, column = cell[:, None] // len(columns), cell[:, None] % len(columns)
        heat = heat.masked_fill(
            ((rows - row).abs() < 2)[..., None] & ((columns - column).abs() < 2)[:, None], -torch.inf
        )
        heights.append(height)
        cells.append(torch.cat([column, row], 1))
    return torch.stack(heights, 1), torch.stack(cells, 1) * CELL + CELL // 2


def heat_loss(logits: Tensor, centres: Tensor, heights: Tensor) -> Tensor:
    """The summed divergence from a bump of each of `heights` [S, K] at `centres` [S, K, 2]."""
    across, down = (
        (-(((counting(cells, logits) + 0.5) * CELL - centre[..., None]) ** 2) / (2 * _PEAK_WIDTH**2))
        .clamp_min(-30)
        .exp()
        for cells, centre in zip((logits.shape[2], logits.shape[1]), centres.unbind(-1), strict=True)
    )
    target = ((heights[..., None] * down)[..., None] * across[..., None, :]).amax(1)
    entropy = torch.special.entr(target).sum() + torch.special.entr(1 - target).sum()
    return functional.binary_cross_entropy_with_logits(logits, target, reduction="sum") - entropy


@dataclass(frozen=True)
class Glimpsed:
    percepts: Slots  # with each code at its mean, and no colour yet
    label_scores: Tensor  # [S, K, L] log-probabilities
    code_spread: Tensor  # [S, K, C + SHADE_CODE] standard deviations


class GlimpseReader(nn.Module):
    def __init__(self, window: int, code_size: int, kinds: int, width: int = 256) -> None:
        super().__init__()
        self.window = window
        self.trunk = nn.Sequential(
            *(nn.Conv2d(_CHANNELS, 16, 4, 2, 1), nn.ReLU(True), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(True)),
            *(nn.Conv2d(32, 64, 4, 2, 1), nn.ReLU(True), nn.Flatten(), nn.Linear(window**2, width)),
        )
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)
        self.sizes = [2, 1, 1, 2, code_size + SHADE_CODE, code_size + SHADE_CODE]
        self.head = nn.Linear(width, sum(self.sizes))
        self.labeller = nn.Linear(width, kinds)
        _initialise(self, self.head, self.labeller)

    def forward(self, seen: Tensor, points: Tensor, present: Tensor) -> Glimpsed:
        """Read the object nearest to each of the whole-pixel `points` [S, K, 2] that is `present`."""
        side = self.window
        windows = (
            functional.pad(seen.permute(0, 2, 3, 1), (0, 0, *(side // 2,) * 4)).unfold(1, side, 1).unfold(2, side, 1)
        )
        rows = rows_needed(present)
        across, down = points.flatten(0, 1)[rows].unbind(-1)
        glimpses = windows.permute(0, 1, 2, 4, 5, 3)[rows // present.shape[1], down, across].permute(0, 3, 1, 2)
        with mixed_precision(seen):
            hidden = self.trunk(glimpses).to(seen.dtype)
            hidden = hidden + self.block(hidden)
        padded = hidden.new_zeros(present.numel(), hidden.shape[1])
        hidden = padded.index_copy(0, rows, functional.silu(self.norm(hidden))).unflatten(0, present.shape)
        hidden = hidden * present[..., None]
        shift, size, depth, shade, code, doubt = (0.25 * self.head(hidden)).split(self.sizes, -1)
        scores = self.labeller(hidden).log_softmax(-1)
        percepts = Slots(
            present=present,
            kind=scores.exp(),
            centre=points + side / 4 * shift.tanh(),
            radius=side / 8 * (1.5 * (size / 3).tanh()).exp(),
            depth=4 * depth,
            shade=side / 4 * shade.tanh(),
            code=4 * code,
            colour=hidden.new_zeros(*present.shape, 3),
        )
        return Glimpsed(percepts, scores, (4 * doubt - 1).sigmoid() + 1e-3)


def _initialise(network: nn.Module, *heads: nn.Conv2d | nn.Linear) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.normal_(layer.weight, std=(0.1 if layer in heads else 1.2) * layer.weight[0].numel() ** -0.5)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def mixed_precision(seen: Tensor) -> torch.autocast:
    """bfloat16 while gradients are taken, on hardware that has it. Readings are always at full precision."""
    native = torch.cuda.is_bf16_supported(False) if seen.is_cuda else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast("cuda" if seen.is_cuda else "cpu", torch.bfloat16, enabled=native and torch.is_grad_enabled())
