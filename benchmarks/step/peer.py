"""Slot Attention at its published size for 64×64 images, with our threads, precision and memory format."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from slot_attention import SlotAttention
from torch import Tensor, nn

from benchmarks.perception.stage import Stage
from lcm.metrics.masks import fg_ari, overlaps
from lcm.perception.sprites.networks import mixed_precision

SIDE, FILTERS, SLOT, SLOTS = 64, 32, 64, 5


class Peer(nn.Module):
    """Locatello et al. (2020) for Multi-dSprites: four convolutions each way, and a broadcast decoder."""

    grid: Tensor

    def __init__(self) -> None:
        super().__init__()
        ramps = torch.stack(torch.meshgrid(*[torch.linspace(0, 1, SIDE)] * 2, indexing="ij"), -1)
        self.register_buffer("grid", torch.cat([ramps, 1 - ramps], -1))
        self.encoder = _convolutions(3, 4)
        self.place, self.replace = nn.Linear(4, FILTERS), nn.Linear(4, SLOT)
        self.mix = nn.Sequential(nn.LayerNorm(FILTERS), nn.Linear(FILTERS, SLOT), nn.ReLU(), nn.Linear(SLOT, SLOT))
        self.attention = SlotAttention(SLOTS, SLOT, iters=3, hidden_dim=128)
        self.decoder = nn.Sequential(_convolutions(SLOT, 3), nn.Conv2d(FILTERS, 4, 3, padding=1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 [S, H, W, 3] -> the squared error, and masks [S, K, H, W]."""
        pixels = images.permute(0, 3, 1, 2) / 127.5 - 1
        with mixed_precision(pixels):
            features = self.encoder(pixels).permute(0, 2, 3, 1) + self.place(self.grid)
            slots = self.attention(self.mix(features.flatten(1, 2))).flatten(0, 1)
            layers = self.decoder((slots[:, None, None] + self.replace(self.grid)).permute(0, 3, 1, 2))
        layers = layers.float().unflatten(0, (-1, SLOTS))
        masks = layers[:, :, 3].softmax(1)
        return ((masks[:, :, None] * layers[:, :, :3]).sum(1) - pixels).square().mean(), masks


def train(peer: Peer, stage: Stage, batch_size: int, warm_up: int) -> Iterator[float]:
    """Seconds so far, after each step."""
    peer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser, began = torch.optim.Adam(peer.parameters(), fused=True), time.perf_counter()
    for step, batch in enumerate(stage.source.batches(batch_size, 0, 0), 1):
        optimiser.param_groups[0]["lr"] = 4e-4 * min(1, step / warm_up)
        optimiser.zero_grad()
        peer(batch.images)[0].backward()
        optimiser.step()
        yield time.perf_counter() - began


@torch.no_grad()
def segmentation(peer: Peer, stage: Stage, scenes: int) -> float:
    drawn, held_out = stage.held_out()
    assert held_out.images is not None
    masks = torch.cat([peer(images)[1].argmax(1) for images in held_out.images[:scenes].split(8)])
    return mean_ari(np.array([scene.mask for scene in drawn[:scenes]]), masks.numpy())


def mean_ari(true: np.ndarray, found: np.ndarray) -> float:
    return round(float(np.nanmean([fg_ari(table) for table in overlaps(true, found)])), 4)


def _convolutions(inputs: int, count: int) -> nn.Sequential:
    widths = [inputs, *[FILTERS] * (count - 1)]
    return nn.Sequential(*(nn.Sequential(nn.Conv2d(width, FILTERS, 5, padding=2), nn.ReLU(True)) for width in widths))
