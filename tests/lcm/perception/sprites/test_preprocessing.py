import pytest
import torch

from lcm.perception.sprites.preprocessing import Preprocessor


def scenes(side, height=40, width=56):
    """A fixed texture that varies in two ways, and the same with one square of `side` pixels."""
    torch.manual_seed(0)
    ramps = torch.stack(torch.meshgrid(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width), indexing="ij"))
    backgrounds = (
        0.2
        + 0.2 * torch.rand(height, width, 3)
        + (0.08 * torch.rand(150, 2) @ ramps.flatten(1)).view(-1, height, width, 1)
    )
    images = backgrounds.clone()
    for image in images:
        top, left = torch.randint(height - side, ()), torch.randint(width - side, ())
        image[top : top + side, left : left + side] = torch.tensor([1.0, 0.9, 0.1])[torch.randperm(3)]
    return (255 * images).round().byte(), backgrounds.permute(0, 3, 1, 2)


def test_backgrounds_are_recovered_behind_objects():
    images, backgrounds = scenes(9)
    preprocessor = Preprocessor((40, 56), None)
    preprocessor.fit(images[:120])
    view = preprocessor(images[120:])
    assert preprocessor.frame == (40, 56)
    assert (view.backgrounds - backgrounds[120:]).abs().max() < 0.015
    assert (view.code.std(0) > 0).sum() == 2


@pytest.mark.parametrize(("side", "frame"), [(4, (68, 94)), (14, (30, 42))])
def test_small_objects_are_magnified_and_large_ones_reduced(side, frame):
    preprocessor = Preprocessor((40, 56), None)
    preprocessor.fit(scenes(side)[0])
    assert preprocessor.frame == frame


@pytest.mark.parametrize("count", [1, 20])
def test_blank_images_give_a_blank_background(count):
    images, preprocessor = torch.full((count, 150, 200, 3), 51, dtype=torch.uint8), Preprocessor((150, 200), None)
    preprocessor.fit(images)
    assert torch.allclose(preprocessor(images).backgrounds, torch.tensor(0.2), atol=1e-4)
