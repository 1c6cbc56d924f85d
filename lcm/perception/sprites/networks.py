"""g_e's two networks: a heat map of object centres, and an encoder of one glimpse at each peak."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from lcm.perception.sprites.slots import SHADE_CODE, Slots
from lcm.perception.sprites.tensors import counting
from lcm.perception.sprites.thresholds import PEAK_WIDTH

CELL = 2  # Pixels per cell of the heat map.
_CHANNELS = 4


def background_residual(images: Tensor, backgrounds: Tensor, contrast: Tensor) -> Tensor:
    """[S, 4, H, W]: r = 2 (image − background) / contrast, and ‖r‖² / (‖r‖² + 0.3)."""
    red, green, blue = ((images - backgrounds) * (2 / contrast)).unbind(1)
    amount = (red * red).addcmul_(green, green).addcmul_(blue, blue)
    return torch.stack([red, green, blue, amount / (amount + 0.3)], -1).permute(0, 3, 1, 2)


class Detector(nn.Module):
    """A small residual CNN that gives a heat map of centres, as in CenterNet (Zhou et al., 2019)."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.stem = nn.Conv2d(_CHANNELS, width, 8, 4, 2)
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(4))
        self.head = nn.Linear(width, 4)
        _initialise(self, self.head)

    def forward(self, residual: Tensor) -> Tensor:
        """[S, 4, H, W] -> logits [S, ⌈H / CELL⌉, ⌈W / CELL⌉]."""
        height, width = residual.shape[2:]
        padded = functional.pad(residual, (0, -width % 4, 0, -height % 4)) if height % 4 or width % 4 else residual
        with mixed_precision(residual):
            hidden = self.stem(padded).relu_()
            for first, second in zip(self.blocks[::2], self.blocks[1::2], strict=True):
                hidden = (hidden + second(first(hidden).relu_())).relu_()
        quarters = self.head(hidden.to(residual.dtype).permute(0, 2, 3, 1)).unflatten(-1, (2, 2))
        logits = quarters.transpose(2, 3).flatten(3).flatten(1, 2) - 4
        return logits[:, : -(-height // CELL), : -(-width // CELL)]


def peaks(heat: Tensor, count: int, floor: float | None = None) -> tuple[Tensor, Tensor]:
    """Greedy non-maximum suppression of neighbouring cells: heights [S, count] and points [S, count, 2].

    They need not be local maxima, so two overlapping objects under one long peak are both found. With a `floor`, they
    end early, at the first that is below it in every scene.
    """
    rows, columns = (torch.arange(side, device=heat.device) for side in heat.shape[1:])
    heights, cells = [], []
    for _ in range(count):
        height, cell = heat.flatten(1).max(1)
        row, column = cell[:, None] // len(columns), cell[:, None] % len(columns)
        near = ((rows - row).abs() < 2)[..., None] & ((columns - column).abs() < 2)[:, None]
        heat = heat.masked_fill(near, -torch.inf)
        heights.append(height)
        cells.append(torch.cat([column, row], 1))
        if floor is not None and not (height > floor).any():
            break
    return torch.stack(heights, 1), torch.stack(cells, 1) * CELL + CELL // 2


def heat_loss(logits: Tensor, centres: Tensor, heights: Tensor) -> Tensor:
    """Σ over cells of KL(target ‖ σ(logit)), for Gaussians of `heights` [S, K] at `centres` [S, K, 2]."""
    cells = ((counting(side, logits) + 0.5) * CELL for side in (logits.shape[2], logits.shape[1]))
    gaps = (cell - centre[..., None] for cell, centre in zip(cells, centres.unbind(-1), strict=True))
    across, down = ((-(gap**2) / (2 * PEAK_WIDTH**2)).clamp_min(-30).exp() for gap in gaps)
    target = ((heights[..., None] * down)[..., None] * across[..., None, :]).amax(1)
    entropy = torch.special.entr(target).sum() + torch.special.entr(1 - target).sum()
    return functional.binary_cross_entropy_with_logits(logits, target, reduction="sum") - entropy


class Posterior(NamedTuple):
    """q(z | glimpse)"""

    mean: Slots  # with no colour yet
    log_labels: Tensor  # [S, K, L]
    code_spread: Tensor  # [S, K, C + SHADE_CODE] standard deviations


class GlimpseEncoder(nn.Module):
    """A CNN on a square crop around each peak, as in AIR (Eslami et al., 2016) and SPAIR."""

    def __init__(self, window: int, code_size: int, labels: int, width: int = 256) -> None:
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
        self.classifier = nn.Linear(width, labels)
        _initialise(self, self.head, self.classifier)

    def forward(self, residual: Tensor, points: Tensor, present: Tensor) -> Posterior:
        """Encode the object nearest to each of the whole-pixel `points` [S, K, 2] that is `present`."""
        side, flat = self.window, present.flatten()
        windows = functional.pad(residual.permute(0, 2, 3, 1), (0, 0, *(side // 2,) * 4))
        windows = windows.unfold(1, side, 1).unfold(2, side, 1)
        rows = flat.nonzero()[:, 0] if flat.is_cpu else torch.arange(len(flat), device=flat.device)
        across, down = points.flatten(0, 1)[rows].unbind(-1)
        glimpses = windows.permute(0, 1, 2, 4, 5, 3)[rows // present.shape[1], down, across].permute(0, 3, 1, 2)
        with mixed_precision(residual):
            hidden = self.trunk(glimpses).to(residual.dtype)
            hidden = hidden + self.block(hidden)
        padded = hidden.new_zeros(present.numel(), hidden.shape[1])
        hidden = padded.index_copy(0, rows, functional.silu(self.norm(hidden))).unflatten(0, present.shape)
        hidden = hidden * present[..., None]
        shift, size, depth, shade, code, spread = (0.25 * self.head(hidden)).split(self.sizes, -1)
        scores = self.classifier(hidden).log_softmax(-1)
        slots = Slots(
            present=present,
            label=scores.exp(),
            centre=points + side / 4 * shift.tanh(),
            radius=side / 8 * (1.5 * (size / 3).tanh()).exp(),
            depth=4 * depth,
            shade=side / 4 * shade.tanh(),
            code=4 * code,
            colour=hidden.new_zeros(*present.shape, 3),
        )
        return Posterior(slots, scores, (4 * spread - 1).sigmoid() + 1e-3)


def _initialise(network: nn.Module, *heads: nn.Conv2d | nn.Linear) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.normal_(layer.weight, std=(0.1 if layer in heads else 1.2) * layer.weight[0].numel() ** -0.5)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


@contextmanager
def mixed_precision(like: Tensor) -> Iterator[None]:
    """bfloat16 while gradients are taken, on hardware that has it. Inference is always at full precision.

    By default cuDNN would round the inputs of its float32 convolutions to TF32, which has 10 bits of mantissa.
    """
    native = torch.cuda.is_bf16_supported(False) if like.is_cuda else torch.cpu._is_avx512_bf16_supported()
    halved = native and torch.is_grad_enabled()
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        with torch.autocast("cuda" if like.is_cuda else "cpu", torch.bfloat16, enabled=halved):
            yield
    finally:
        convolutions.fp32_precision = before
