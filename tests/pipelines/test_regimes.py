"""`regime` and `intervened` on their way through tables, shards, training and inference."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import torch

from lcm.data.frames.options import TableOptions
from lcm.data.frames.scenes import to_scenes
from lcm.data.frames.table import read_frame
from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.errors import InputError
from pipelines.check import check
from pipelines.data.mapping import read_batches
from pipelines.data.settings import DataSettings
from pipelines.shards.listing import list_shards

OPTIONS = TableOptions(regime="site", intervened="set")
SCHEMA = Schema(
    supervision="attributes",
    attributes=(Attribute(name="x"), Attribute(name="y")),
    scene_attributes=(Attribute(name="light"),),
    regimes=("7", "none"),
)


def record(own=None, **fields):
    objects = [{"attributes": {"x": 0.5, "y": 1.5}, "intervened": own}, {"attributes": {"x": 2.5, "y": 3.5}}]
    return {"objects": objects, "scene": {"light": 0.5}} | fields


def shards(handmade, folder, *records):
    for number, each in enumerate(records):
        handmade.tar(folder / f"{number}.tar", [(f"s{number}.json", each)])
    return str(folder)


def read(folder):
    return Scenes.concatenate([batch.scenes for batch in read_batches(list_shards(folder), SCHEMA, DataSettings())])


@pytest.mark.usefixtures("ray_session")
def test_scenes_and_objects_name_their_targets(handmade, tmp_path):
    records = [record(), record(["x"], regime=7), record("x; y", regime="new"), record(intervened=["y", "light"])]
    scenes = read(shards(handmade, tmp_path, *records))
    assert scenes.regime.tolist() == [-1, 0, 2, -1]
    marked = [[1, 0, 0], [2, 0, 0], [2, 0, 1], [3, 0, 1], [3, 0, 2], [3, 1, 1], [3, 1, 2]]
    assert scenes.intervened.nonzero().tolist() == marked
    assert scenes.intervened_throughout(5)[:, 4].nonzero().tolist() == [[3, 1], [3, 2]]
    other = scenes.conformed(
        SCHEMA, Schema(supervision="attributes", attributes=SCHEMA.attributes[1:], regimes=("a", "7"))
    )
    assert other.regime.tolist() == [-1, 1, 2, -1]
    assert torch.equal(other.intervened, scenes.intervened[..., 1:2])
    assert check(str(tmp_path), DataSettings()).regimes == {"7": 1, "new": 1}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"own": ["z"]}, "`intervened` names 'z', which is not one of light, x, y"),
        ({"intervened": True}, "`intervened` must be a list of attributes' names"),
        ({"regime": ["a"]}, "`regime` must be a word or a number"),
    ],
)
@pytest.mark.usefixtures("ray_session")
def test_a_bad_field_is_named_with_its_shard(handmade, tmp_path, fields, message):
    folder = shards(handmade, tmp_path, record(), record(**fields))
    with pytest.raises(InputError, match=f"1.tar.*{message}"):
        read(folder)
    checked = check(folder, DataSettings())
    assert not checked.ok
    assert message in checked.text()


def test_a_table_names_regimes_and_targets():
    frame = pd.DataFrame({"scene": [1, 2, 1, 3], "x": 0.5, "y": 1.5, "site": ["none", None, "none", "new"]})
    frame = frame.assign(extra=2.5, set=["", "extra", "Y; x", None])
    scenes, _ = to_scenes(read_frame(frame, OPTIONS, SCHEMA), SCHEMA)
    assert (scenes.regime.tolist(), scenes.intervened.nonzero().tolist()) == ([1, -1, 2], [[0, 1, 0], [0, 1, 1]])
    with pytest.raises(InputError, match=r"row 2, column 'set': 'x;z' names 'z', which is not one of extra, x, y"):
        read_frame(frame.assign(set=["x", "x;z", "", ""]), OPTIONS)
    with pytest.raises(InputError, match=r"row 3, column 'site': 'b' differs from the first row of its scene"):
        read_frame(frame.assign(site=list("aabb")), OPTIONS)


@pytest.mark.usefixtures("training_in_this_process")
@pytest.mark.parametrize("memory", [1, 0], ids=["resident", "streamed"])
def test_a_run_says_which_mechanisms_differ(lcm, handmade, tmp_path, memory):
    site = np.repeat(["usual", "<hot>", "held"], [900, 400, 400])
    x, noise = np.random.default_rng(0).normal(size=(2, len(site)))
    y = x * (site != "held") + 3 * (site == "<hot>") + 0.7 * noise
    pd.DataFrame({"x": x, "y": y, "site": site, "set": np.where(site == "held", "y", "")}).to_csv(tmp_path / "t.csv")
    data, run = tmp_path / "shards", tmp_path / "run"
    assert lcm("import", "table", tmp_path / "t.csv", "--regime=site", "--intervened=set", "--out", data).status == 0
    short = ["--structure.relax_steps=2", "--structure.joint_steps=2", f"--data.memory_gb={memory}"]
    status, out, err = lcm("train", "--data", data, "--out", run, *short)
    assert status == 0, err
    assert "x -> y\nMechanisms that differ between the 3 regimes: 1\n  y in '<hot>', 'held'\n" in out
    assert "Intervened on" in out
    graph = json.loads((run / "graph.json").read_text())
    assert (graph["scene_attributes"], graph["changes"]) == ([], [{"attribute": "y", "regimes": ["<hot>", "held"]}])
    assert "<bdi>&lt;hot&gt;</bdi>" in (run / "report.html").read_text()

    new = shards(handmade, tmp_path / "new", record(), record(["y"], regime="unseen"))
    assert lcm("infer", run, "--data", new, "--out", tmp_path / "inferred").status == 0
    assert pyarrow.parquet.read_table(tmp_path / "inferred")["typicality"].drop_null().length() == 2
