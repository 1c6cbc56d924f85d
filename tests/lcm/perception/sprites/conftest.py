"""One briefly trained model, on tabletop scenes as a user might describe them."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.data.sources import MemorySource
from lcm.distributed import SingleProcess
from lcm.perception.settings import PerceptionSettings
from lcm.perception.sprites.encoder import SpriteEncoder
from lcm.worlds.tabletop import LABELS, Tabletop

TRAINING, ANNOTATED, HELD_OUT, STEPS = 600, 120, 100, 600
ROWS = slice(0, 62)


@dataclass(frozen=True)
class Data:
    schema: Schema
    train: Scenes
    held_out: Scenes
    masks: np.ndarray


@pytest.fixture(scope="session")
def data():
    """Non-square images; positions in millimetres with y up and not first; a category; and some values missing."""
    world, generator = Tabletop(0), np.random.default_rng(0)
    drawn = [world.draw(generator, "train") for _ in range(TRAINING + HELD_OUT)]
    labels, values = torch.full((len(drawn), 4), -1), torch.full((len(drawn), 4, 4), math.nan, dtype=torch.float64)
    for row, scene in enumerate(drawn):
        for slot, entry in enumerate(scene.truth["objects"]):
            own = entry["attributes"]
            labels[row, slot] = LABELS.index(entry["label"])
            values[row, slot] = torch.tensor([own["hue"] > 0.45, -700 * own["y"], own["size"], 5e3 + 700 * own["x"]])
    scenes = Scenes(
        identity=torch.from_numpy(generator.integers(2**62, size=len(drawn))),
        count=(labels >= 0).sum(1),
        labels=labels,
        values=values,
        scene_values=torch.tensor([[scene.truth["scene"]["light"]] for scene in drawn], dtype=torch.float64),
        images=torch.from_numpy(np.stack([scene.image[ROWS] for scene in drawn])),
    )
    train = replace(
        scenes[:TRAINING], values=values[:TRAINING].clone(), scene_values=scenes.scene_values[:TRAINING] + 0
    )
    train.values[ANNOTATED:] = train.scene_values[ANNOTATED:] = train.values[:20, 0, 2] = math.nan
    schema = Schema(
        supervision="anchored",
        attributes=(Attribute(name="tone", categories=("warm", "cool")), *(Attribute(name=name) for name in "abc")),
        scene_attributes=(Attribute(name="lamp"),),
        labels=LABELS,
        max_objects=4,
        image_size=(62, 64),
    )
    return Data(schema, train, scenes[TRAINING:], np.stack([scene.mask[ROWS] for scene in drawn[TRAINING:]]))


@pytest.fixture(scope="session")
def _untrained(data):
    encoder = SpriteEncoder(data.schema, PerceptionSettings(steps=STEPS), seed=0)
    encoder.prepare(MemorySource(data.train), SingleProcess())
    return encoder


@pytest.fixture(scope="session")
def networks(data, _untrained):
    """Shared, and so never to be changed."""
    encoder = copy.deepcopy(_untrained)
    optimiser = torch.optim.Adam(encoder.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, STEPS, pct_start=0.1, cycle_momentum=False)
    for step, batch in zip(range(STEPS), MemorySource(data.train).batches(16, 0, 0), strict=False):
        optimiser.zero_grad()
        sum(encoder.losses(batch, encoder.preprocess(batch), step, SingleProcess()).values()).backward()
        torch.nn.utils.clip_grad_norm_(encoder.parameters(), 1)
        optimiser.step()
        schedule.step()
    optimiser.zero_grad()
    encoder.calibrate(SingleProcess())
    return encoder


@pytest.fixture
def untrained(_untrained):
    return copy.deepcopy(_untrained)


@pytest.fixture
def encoder(networks):
    return copy.deepcopy(networks)
