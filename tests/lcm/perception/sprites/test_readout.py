import colorsys
import math
from dataclasses import replace

import pytest
import torch

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.data.sources import MemorySource
from lcm.distributed import SingleProcess
from lcm.perception import scores
from lcm.perception.colours import ColourWheel, hsv
from lcm.perception.one_hot import OneHot
from lcm.perception.regression import SparseRegression
from lcm.perception.sprites.anchored import AnchoredReadout
from lcm.perception.sprites.background import RANK
from lcm.perception.sprites.calibration import calibration_set
from lcm.perception.sprites.slots import Decomposition, Slots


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


def read_alone(attribute, draw, seed, repeats=1):
    """The values read, the true ones and the skill, for 25 scenes of 8 like objects with one attribute."""
    generator = torch.Generator().manual_seed(seed)
    latents, boxes = (torch.rand(25, 8, width, generator=generator) for width in (Slots.width(2), 4))
    present = torch.ones(25, 8, dtype=torch.bool)
    slots = Slots.from_latents(present, torch.ones(25, 8, 1), latents)
    parts = Decomposition(slots, torch.zeros(25, RANK), boxes, present)
    values = draw(boxes[..., :1].double(), generator).flip(1)
    scenes = Scenes(torch.arange(25), present.sum(1), present.long() - 1, values, values[:, 0, :0])
    rows = torch.arange(25).repeat_interleave(repeats)
    parts, scenes = parts[rows], replace(scenes[rows], identity=torch.arange(len(rows)))
    readout = AnchoredReadout(Schema(supervision="anchored", attributes=(attribute,)), 2)
    readout.fit(None, parts, scenes)
    return readout(parts)[0].flip(1), values[rows], readout.score(None, parts, scenes)


@pytest.mark.parametrize(("samples", "repeats"), [(12, 1), (3, 10)])
def test_neither_matching_nor_repeated_scenes_make_noise_look_read(samples, repeats):
    def noise(x, generator):
        return torch.randn(x.shape, generator=generator, dtype=x.dtype)

    skills = torch.cat([read_alone(Attribute(name="mass"), noise, seed, repeats)[2] for seed in range(samples)], 1)
    assert scores.unread(skills).all()


def test_a_number_with_few_values_is_read_as_one_of_them():
    read, true, skill = read_alone(Attribute(name="lane"), lambda x, _: (4 * x).floor(), 0)
    assert read.unique().tolist() == [0, 1, 2, 3]
    assert (read == true).double().mean() > 0.85
    assert not scores.unread(skill)
