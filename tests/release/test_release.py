"""What release 820e006 stored opens whole and gives its answers, and its commands go on with it."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy.stats import kstest

from lcm import InputError, load
from lcm.data.sources import MemorySource
from lcm.distributed import SingleProcess
from lcm.overrides import dotted
from lcm.training.assessment import take_reference
from lcm.worlds.tabletop import Tabletop
from pipelines import storage
from pipelines.data.mapping import read_batches
from pipelines.infer import infer
from pipelines.settings import Settings, override
from pipelines.shards.images import encode_png
from pipelines.shards.listing import list_shards
from pipelines.shards.tar import pack
from pipelines.training.folder import RunFolder
from tests.release.write import ARCHIVE, COMMANDS, EDITS, USES

pytestmark = pytest.mark.usefixtures("training_in_this_process")
TRUE_EDGES = {("size", "finish"), ("size", "mass"), ("light", "mass"), ("x", "x")}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def agree(old, new, tolerance):
    """Whether `new` holds all that `old` does. It may have further fields."""
    if isinstance(old, dict):
        return all(agree(value, new[name], tolerance) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(agree(*pair, tolerance) for pair in zip(old, new, strict=True))
    return new == (pytest.approx(old, rel=tolerance, abs=tolerance) if isinstance(old, float) else old)


def succeed(lcm, line):
    status, out, err = lcm(*line.split())
    assert status == 0, (line, err)
    return out


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize(("run", "data"), USES.items())
def test_a_stored_model_gives_the_answers_that_it_gave(lcm, run, data):
    tolerance = 5e-3 if run == "pixels" else 1e-4
    old = pq.read_table(f"answers/{run}").drop_columns(["shard", "mask"]).to_pylist()
    succeed(lcm, f"infer {run} --data {data} --out answers/{run}")
    new = pq.read_table(f"answers/{run}").to_pylist()
    assert agree(old, new, tolerance)
    assert any(row["relations"] for row in old)

    scores = json.loads(Path(f"answers/{run}.metrics.json").read_text())
    if run != "pixels":  # These compared given attributes with themselves.
        scores = {name: value for name, value in scores.items() if name != "mcc" and "correlation" not in name}
    assert agree(scores, json.loads(succeed(lcm, f"evaluate {run} --data {data} --json")), tolerance)
    drawn = succeed(lcm, f"sample {run} --scenes 4")
    assert agree(lines(Path(f"answers/{run}.sample.jsonl").read_text()), lines(drawn), tolerance)
    if run in EDITS:
        edited = succeed(lcm, f"edit {run} {EDITS[run]}")
        assert agree(lines(Path(f"answers/{run}.edit.jsonl").read_text()), lines(edited), tolerance)


@pytest.mark.parametrize("run", ["run", "pixels"])
def test_a_stored_model_keeps_its_graph_and_can_be_saved_anew(run):
    load(run).save("copy")
    assert agree(json.loads(Path(run, "graph.json").read_text()), load("copy").graph.model_dump(mode="json"), 0)
    assert RunFolder("copy").record() == RunFolder(run).record()


@pytest.mark.parametrize("name", ["shards", "pictures", "run", "sweep", "registry"])
def test_the_command_that_wrote_something_leaves_it_as_it_is(lcm, name):
    def contents():
        kept = (file for file in Path(name).rglob("*.*") if "candidates" not in file.parts and "lock" not in file.name)
        return {file: file.read_bytes() for file in kept}

    before = contents()
    out = succeed(lcm, COMMANDS[name])
    assert contents() == before
    assert name != "registry" or out.startswith("unchanged")


@pytest.mark.parametrize("run", ["relaxing", "searching", "joining"])
def test_an_interrupted_run_resumes(lcm, run):
    folder = RunFolder(run)
    (step,) = folder.checkpoints()
    rows = [row for row in folder.curves() if row["step"] <= step]
    succeed(lcm, COMMANDS[run])
    assert folder.finished
    assert folder.curves()[: len(rows)] == rows != []
    assert {(edge.cause, edge.effect) for edge in folder.graph().edges} == TRUE_EDGES


def test_an_interrupted_retraining_ends_and_can_be_rolled_back(lcm):
    assert succeed(lcm, f"{COMMANDS['candidate']} --retrain.tolerance 9").splitlines()[-1].startswith("published")
    succeed(lcm, "rollback registry")
    assert json.loads(Path("registry/latest.json").read_text())["version"].startswith("0001")


def test_a_sweep_gets_its_report_and_its_best_settings_train(lcm):
    succeed(lcm, "report sweep")
    assert Path("sweep/report.html").exists()
    assert Path("sweep/best/report.html").exists()
    succeed(lcm, "train --data shards --out sweep/best --config sweep/best.yaml")


def test_every_setting_keeps_its_name_and_takes_its_value():
    listed = (
        line[2:].split(" ", 1) for line in Path("answers/settings.txt").read_text().splitlines() if line[0] == "-"
    )
    given = {name: json.loads(value) for name, value in listed}
    assert len(given) == 55
    assert given.items() <= dotted(override(Settings(), given)).items()


def test_a_stored_model_has_no_typicality_and_refuses_other_units():
    model, frame = load("run"), pd.read_csv("objects.csv")
    assert model.infer(frame).scenes.typicality.isna().all()
    for other in (frame.assign(size=100 * frame["size"]), frame.drop(columns="size")):
        with pytest.raises(InputError, match="'size'"):
            model.infer(other)
    with pytest.raises(InputError, match="scene="):
        model.infer(frame.rename(columns={"scene": "tray"}))


@pytest.mark.parametrize("referenced", [False, True])
def test_noise_and_other_shapes_are_refused_and_an_unseen_split_is_not(referenced, monkeypatch):
    def shards(name, images):
        members = [(f"{index}.png", encode_png(image)) for index, image in enumerate(images)]
        storage.write(f"{name}/a.tar", pack(members))
        return name

    def typicality(name, images, allow_unlike=False):
        infer("model", shards(name, images), f"{name}-graphs", Settings().data, allow_unlike)
        return pq.read_table(f"{name}-graphs")["typicality"].to_numpy()

    monkeypatch.setattr("pipelines.data.decoding._SLIGHT_PICTURED_BYTES", 2**23)
    model, world, random = load("pixels"), Tabletop(0), np.random.default_rng(0)
    usual, unseen = (
        [world.draw(random, split).image for _ in range(n)] for split, n in (("train", 300), ("unseen", 20))
    )
    if referenced:
        (batch,) = read_batches(list_shards(shards("held-out", usual[:200])), model.schema, Settings().data)
        model.reference = take_reference(model, MemorySource(batch.scenes, 200), SingleProcess())
    model.save("model")
    noise = random.integers(0, 256, (8, 64, 64, 3), np.uint8)
    with pytest.raises(InputError, match="8 of 8 images"):
        typicality("noise", noise)
    with pytest.raises(InputError, match="another shape: 114×64"):
        typicality("wide", [np.pad(image, [(0, 0), (25, 25), (0, 0)], "edge") for image in usual[:3]])
    assert len(typicality("unseen", unseen)) == 20
    if referenced:
        assert kstest(typicality("fresh", usual[200:]), "uniform").statistic < 0.25
        assert typicality("noise", noise, allow_unlike=True).max() < 0.02
