"""Regimes in pictures, as the latest version's encoder reads them."""

import json
import tarfile

import numpy as np
import pytest

from lcm import load
from lcm.worlds.tabletop import Tabletop
from pipelines import storage
from pipelines.data.settings import DataSettings
from pipelines.retraining.regime import select
from pipelines.retraining.retrain import retrain
from pipelines.settings import Settings, override
from pipelines.shards.images import encode_png
from pipelines.shards.listing import list_shards
from pipelines.shards.tar import pack
from tests.release.write import ARCHIVE


@pytest.fixture(autouse=True)
def in_this_process(ray_session, training_in_this_process, monkeypatch):
    monkeypatch.setattr("pipelines.data.decoding._SLIGHT_PICTURED_BYTES", 2**23)


class Repainted(Tabletop):
    """Hue falls with size, where it used to rise."""

    def own_shift(self, name, own, scene):
        return super().own_shift(name, {**own, "size": 0.17 - own["size"]} if name == "hue" else own, scene)


def write_pictures(path, seed, world, scenes, masks=False):
    generator, members = np.random.default_rng(seed), []
    for index in range(scenes):
        drawn = world.draw(generator, "train")
        objects = [{"label": each["label"]} for each in drawn.truth["objects"]]
        members.append((f"{seed}-{index}.png", encode_png(drawn.image)))
        members.append((f"{seed}-{index}.json", json.dumps({"objects": objects}).encode()))
        members += [(f"{seed}-{index}.instances.png", encode_png(drawn.mask))] * masks
    storage.write(str(path), pack(members))


def test_from_pixels(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    for number, world in enumerate([Tabletop(), Tabletop(), Repainted()]):
        write_pictures(tmp_path / f"data/{number}.tar", number, world, 150)
    run, shards = str(tmp_path / "pixels"), list_shards(str(tmp_path / "data"))
    assert select(load(run), run, shards[:2], DataSettings()).shards == shards[:2]
    selection = select(load(run), run, shards, DataSettings())
    assert (selection.shards, selection.scenes, selection.earlier_scenes) == (shards[2:], 150, 300)
    assert "hue" in selection.regime.changed


def test_from_regions(tmp_path):
    quick = {"structure.paradigm": "CRL", "structure.relax_steps": 5, "structure.joint_steps": 0}
    for number, world in enumerate([Tabletop(), Repainted()]):
        write_pictures(tmp_path / f"data/{number}.tar", number, world, 250, masks=True)
        outcome = retrain(override(Settings(), quick), str(tmp_path / "data"), str(tmp_path / "registry"))
    assert (outcome.status, load(tmp_path / "registry").schema.supervision) == ("published", "regions")
    assert outcome.notes[0].startswith(f"new regime from {tmp_path / 'data/1.tar'} on")
    assert "hue" in outcome.notes[0]
