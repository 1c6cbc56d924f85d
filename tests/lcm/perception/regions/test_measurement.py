"""Measurements against the numbers from which the pictures were drawn, by Pillow and colorsys."""

import colorsys

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.data.sources import MemorySource
from lcm.distributed import SingleProcess
from lcm.model import Model
from lcm.perception.regions.measurement import FIELDS, Regions, measure, paint_boxes
from lcm.perception.settings import PerceptionSettings
from lcm.settings import Recipe
from lcm.training import Trainer

WIDTH, HEIGHT, SLOTS = 120, 90, 3
SCHEMA = Schema(supervision="regions", labels=("ellipse", "rectangle"), max_objects=SLOTS)


def drawn(objects):
    """From (label, left, top, width, height, hue, saturation, brightness), back to front."""
    image, ids = Image.new("RGB", (WIDTH, HEIGHT), (90, 90, 90)), Image.new("L", (WIDTH, HEIGHT))
    for index, (label, left, top, width, height, *hsv) in enumerate(objects):
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hsv[0] % 1, *hsv[1:]))
        for canvas, fill in ((image, colour), (ids, index + 1)):
            shape = getattr(ImageDraw.Draw(canvas), SCHEMA.labels[label])
            shape([left, top, left + width - 1, top + height - 1], fill)
    return np.asarray(image), np.asarray(ids)


def scenes_of(listed, masks=True):
    regions, labels = np.full((len(listed), SLOTS, FIELDS), np.nan), np.full((len(listed), SLOTS), -1)
    for at, objects in enumerate(listed):
        image, ids = drawn(objects)
        boxes = np.array([each[1:5] for each in objects], float)
        regions[at, : len(objects)] = measure(image, boxes * np.nan, ids) if masks else measure(image, boxes, None)
        labels[at, : len(objects)] = [each[0] for each in objects]
    count, nothing = torch.tensor([len(each) for each in listed]), torch.zeros(len(listed), SLOTS, 0).double()
    identity = torch.arange(len(listed))
    return Scenes(identity, count, torch.tensor(labels), nothing, nothing[:, 0], regions=torch.tensor(regions))


def prepared(scenes):
    model = Model(SCHEMA, PerceptionSettings(), 0)
    model.encoder.prepare(MemorySource(scenes), SingleProcess())
    return model


def squares(generator, count=60):
    sides = generator.integers(10, 40, count).tolist()
    return [[(at % 2, 40, 30, side, side, generator.random(), 1, 1)] for at, side in enumerate(sides)]


@pytest.mark.parametrize("masks", [True, False])
def test_geometry_and_colour_are_those_drawn_and_reds_stay_together(masks):
    generator = np.random.default_rng(0)
    boxes = generator.integers([2, 2, 6, 6], [70, 45, 45, 40], (80, 4))
    colours = generator.uniform([-0.1, 0.5, 0.5], [0.1, 1, 1], (80, 3))
    scenes = scenes_of([[(at % 2, *boxes[at].tolist(), *colours[at])] for at in range(80)], masks)
    encoding = prepared(scenes).encode(scenes)
    values = encoding.objects.values[:, 0].numpy()
    np.testing.assert_array_equal(encoding.boxes()[:, 0], boxes)
    np.testing.assert_allclose(values[:, :2], (boxes[:, :2] + boxes[:, 2:] / 2) / WIDTH)
    np.testing.assert_allclose(values[:, 2], boxes[:, 2:].max(1) / 2 / WIDTH)
    turns = round(values[0, 3] - colours[0, 0])
    np.testing.assert_allclose(values[:, 3:] - [turns, 0, 0], colours, atol=0.006)


def test_a_hidden_part_is_completed_and_a_mostly_hidden_object_is_not_learnt_from():
    model, red, blue = prepared(scenes_of(squares(np.random.default_rng(0)))), (0, 1, 1), (0.6, 1, 1)
    hidden = [[(1, 30, 30, 30, 30, *red), (1, left, 25, 40, 40, *blue)] for left in (60, 52, 36)]
    encoding = model.encode(scenes_of([*hidden, [(0, -8, 30, 30, 30, *red)]]))
    expected = [[45, 45, 15], [45, 45, 15], [45, 45, 15], [7, 45, 15]]
    np.testing.assert_allclose(encoding.objects.values[:, 0, :3] * WIDTH, expected, rtol=1e-6)
    np.testing.assert_allclose(encoding.objects.values[:3, 1, :3] * WIDTH, [[x, 45, 20] for x in (80, 72, 56)], 1e-6)
    assert encoding.trusted[:, 0].tolist() == [True, True, False, True]
    assert encoding.observed.values[2:, 0, :3].isnan().all()


def test_a_box_takes_no_colour_from_the_boxes_over_it():
    red, blue = (0, 1, 1), (2 / 3, 1, 1)
    listed = [[(1, 30, 30, 30, 30, *red), (1, left, 25, 40, 40, *blue)] for left in (42, 31)]
    regions = Regions.of(scenes_of(listed, masks=False).regions)
    assert regions.colour[0, :2].tolist() == [[1, 0, 0], [0, 0, 1]]
    assert regions.mixed[:, 0].tolist() == [0, 1]


def test_smaller_boxes_are_painted_in_front():
    boxes = np.array([[1, 0, 1, 1], [np.nan] * 4, [-2, 0, 5, 2], [3.1, 2.2, 0.1, 0]])
    assert paint_boxes(boxes, (3, 4)).tolist() == [[3, 1, 3, 0], [3, 3, 3, 0], [0, 0, 0, 4]]


def test_objects_that_the_border_cuts_or_others_hide_give_no_edge():
    generator = np.random.default_rng(0)

    def anywhere():
        width, height = generator.integers(8, 50, 2).tolist()
        x, y = generator.integers([WIDTH, HEIGHT]).tolist()
        return generator.integers(2), x - width // 2, y - height // 2, width, height, *generator.uniform(0.3, 1, 3)

    scenes = scenes_of([[anywhere() for _ in range(SLOTS)] for _ in range(1000)])
    recipe = Recipe(structure={"paradigm": "CRL", "relax_steps": 5, "joint_steps": 0})
    trainer = Trainer(recipe, SCHEMA, MemorySource(scenes))
    list(trainer.run())
    assert trainer.model.graph.edges == []
