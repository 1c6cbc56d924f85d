from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from lcm.perception.sprites.decoder import RADIUS, SIDE, SpriteDecoder, arrange, owners
from lcm.perception.sprites.networks import peaks
from lcm.perception.sprites.slots import Slots

SCENES, SLOTS, HEIGHT, WIDTH = 5, 11, 21, 30
GRID = (torch.arange(HEIGHT).double() + 0.5, torch.arange(WIDTH).double() + 0.5)


@pytest.fixture
def stage():
    torch.manual_seed(0)
    latents = torch.rand(SCENES, SLOTS, Slots.width(2), dtype=torch.float64)
    present = torch.arange(SLOTS) < torch.tensor([0, 1, 2, 7, SLOTS])[:, None]
    slots = Slots.from_latents(present, torch.ones_like(latents[..., :1]), latents)
    slots = replace(slots, centre=20 * slots.centre, radius=2 + 4 * slots.radius, depth=9 * slots.depth)
    decoder = SpriteDecoder(2, 1).double().requires_grad_(False)
    return slots, decoder, torch.rand(SCENES, 3, HEIGHT, WIDTH, dtype=torch.float64)


def test_masks_sum_to_one_and_the_image_is_the_sum_of_its_layers(stage):
    slots, decoder, backgrounds = stage
    layers = arrange(slots, decoder(slots), backgrounds, GRID)
    assert torch.allclose(layers.masks.sum(1) + layers.bare[:, 0], torch.tensor(1.0).double())
    assert layers.masks.min() >= 0
    assert not layers.masks[~slots.present].any()
    parts = (layers.masks * layers.texture)[:, :, None] * slots.colour[..., None]
    assert torch.allclose(layers.compose(slots.colour), parts.sum(1) + layers.bare * layers.ground)
    assert torch.equal(layers.compose(slots.colour)[0], backgrounds[0].flatten(1))
    largest = torch.cat([layers.bare, layers.masks], 1).argmax(1)
    assert torch.equal(owners(slots, decoder.outlines(slots), GRID).long(), largest)


def test_placement_is_bilinear_sampling(stage):
    slots, decoder, backgrounds = stage
    sprites = decoder(slots)
    points = torch.stack(torch.meshgrid(GRID[1], GRID[0], indexing="xy"), -1)
    at = (points - slots.centre[-1, :, None, None]) / (slots.radius[-1, :, None, None] / RADIUS * SIDE / 2)
    expected = functional.grid_sample(sprites.texture[-1, :, None], at, align_corners=False)
    assert torch.allclose(arrange(slots, sprites, backgrounds, GRID).texture[-1], expected.flatten(1))


def test_the_nearer_object_hides_the_other_and_colours_are_recovered(stage):
    slots, decoder, backgrounds = stage
    pair, ground = slots[2:3, :2], backgrounds[2:3]
    for near in (0, 1):
        depth = 9 * functional.one_hot(torch.tensor(near), 2).double().view(1, 2, 1)
        pair = replace(pair, centre=torch.tensor([[[10.5, 10.5], [12.5, 10.5]]]).double(), depth=depth)
        layers = arrange(pair, decoder(pair), ground, GRID)
        assert owners(pair, decoder.outlines(pair), GRID).view(HEIGHT, WIDTH)[10, 11] == near + 1
        assert torch.allclose(layers.best_colours(layers.compose(pair.colour)), pair.colour, atol=0.02)


def test_peaks_come_highest_first_and_never_side_by_side():
    heat = torch.zeros(1, 4, 7)
    heat[0, 1, 2], heat[0, 1, 3], heat[0, 1, 4], heat[0, 3, 6] = 9, 8, 7, 1
    heights, points = peaks(heat, 3)
    assert heights.tolist() == [[9, 7, 1]]
    assert points.tolist() == [[[5, 3], [9, 3], [13, 7]]]
