import colorsys
import math

import torch

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute
from lcm.data.sources import MemorySource
from lcm.distributed import SingleProcess
from lcm.perception.colours import ColourWheel, hsv
from lcm.perception.one_hot import OneHot
from lcm.perception.regression import SparseRegression
from lcm.perception.sprites.calibration import calibration_set


def test_regression_ignores_outliers_and_an_input_that_is_only_correlated():
    torch.manual_seed(0)
    cause, label = torch.rand(400, dtype=torch.float64), torch.eye(3)[torch.randint(3, (400,))]
    inputs = torch.stack([cause + 0.1 * torch.randn(400), cause, torch.full_like(cause, 7)], 1)
    true = torch.stack([1e6 + (3 * cause).sin(), cause * (1 + label[:, 1])], 1)
    outputs = true + 0.02 * torch.randn(400, 2)
    outputs[:12] += 3
    outputs[12:50, 0] = math.nan
    regression = SparseRegression(3, 3, 2)
    regression.fit(inputs, outputs, label, robust=[True, True])
    assert (regression(inputs, label) - true).abs().mean(0).max() < 0.015
    assert torch.equal(regression(inputs, label), regression(inputs + torch.tensor([1, 0, 0]), label))


def test_categories_survive_one_hot_coding():
    coding = OneHot([Attribute(name="n"), Attribute(name="w", categories=("a", "b", "c"))])
    values = torch.tensor([[0.5, 2], [-3, 0], [1, math.nan]])
    assert torch.equal(coding.contract(coding.expand(values[:2])), values[:2])
    assert coding.expand(values)[2].isnan().tolist() == [False, True, True, True]


def test_hues_agree_with_colorsys_and_do_not_jump_within_the_data():
    colours = torch.rand(200, 3, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(
        hsv(colours), torch.tensor([colorsys.rgb_to_hsv(*row) for row in colours.tolist()]), atol=1e-5
    )
    through_red = torch.tensor([colorsys.hsv_to_rgb(hue % 1, 1, 1) for hue in torch.linspace(-0.3, 0.3, 50).tolist()])
    wheel = ColourWheel()
    wheel.fit(through_red)
    assert (wheel(through_red)[:, 0].diff() > 0).all()


def test_the_calibration_set_is_bounded_finds_rare_annotations_and_ignores_order():
    count = 9000
    values = torch.full((count, 1, 1), math.nan, dtype=torch.float64)
    values[1000::1000] = 1
    scenes = Scenes(
        torch.arange(count),
        torch.ones(count).long(),
        torch.zeros(count, 1).long(),
        values,
        values[:, 0, :0],
        torch.zeros(count, 1, 1, 3).byte(),
    )
    for ordered in (scenes, scenes[torch.randperm(count)]):
        kept = calibration_set(MemorySource(ordered), SingleProcess(), annotations=True)
        assert kept.identity.tolist() == [*range(512), *range(1000, count, 1000)]
