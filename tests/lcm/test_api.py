"""From data frames: fitting, inferring, saving, typicality, and inputs that are unlike the training data."""

import json
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import kstest

from lcm import InputError, fit, load

SHORT = {"structure": {"relax_steps": 20}, "structure.joint_steps": 10}
NUMBERS = ["size", "mass", "x"]


def draw(scenes, seed):
    """size → mass ← light. An object stands on the one before it, a little to its right, where `on` is true."""
    random = np.random.default_rng(seed)
    scene = np.repeat(np.arange(scenes), random.integers(1, 5, scenes))
    rows = len(scene)
    on = (np.diff(scene, prepend=-1) == 0) & (random.random(rows) < 0.5)
    size, x, light = random.uniform(1, 2, rows), random.uniform(-1, 1, rows), random.normal(size=scenes)[scene]
    for row in np.flatnonzero(on):
        x[row] = x[row - 1] + random.normal(0.05, 0.005)
    kind, mass = random.choice(["box", "ball"], rows), size**3 + light + random.normal(0, 0.3, rows)
    return pd.DataFrame({"tray": 7 * scene, "kind": kind, "light": light, "size": size, "mass": mass, "x": x, "on": on})


@pytest.fixture(scope="module")
def frame():
    return draw(1500, 0)


@pytest.fixture(scope="module")
def fresh():
    return draw(2000, 1).drop(columns="on")


@pytest.fixture(scope="module")
def model(frame):
    return fit(frame, scene="tray", label="kind", drop="on", settings=SHORT)


def test_the_graph_comes_as_edges_as_a_frame_and_as_a_dag(model):
    edges = {("size", "mass", "object"), ("light", "mass", "scene"), ("x", "x", "relation")}
    table, network = model.graph.to_pandas(), model.graph.to_networkx()
    assert set(zip(table.cause, table.effect, table.scope, strict=True)) == edges
    assert (table.gain > table.threshold).all()
    assert set(network.edges(data="scope")) == {edge for edge in edges if edge[2] != "relation"}
    assert dict(network.nodes(data="kind")) == {"light": "scene"} | dict.fromkeys(NUMBERS, "object")
    assert nx.is_directed_acyclic_graph(network)


def test_relations_come_in_the_frames_own_names_and_rows(model):
    given = draw(300, 2).assign(row=lambda table: table.index).sample(frac=1, random_state=0)
    found = model.infer(given).to_pandas()
    subjects, objects = given.iloc[found.subject_row], given.iloc[found.object_row]
    assert found.scene.tolist() == subjects.tray.tolist() == objects.tray.tolist()
    assert found.subject.tolist() == given.groupby("tray").cumcount().iloc[found.subject_row].tolist()
    pairs = set(map(frozenset, zip(subjects.row, objects.row, strict=True)))  # A shift hardly tells its direction.
    true = {frozenset((row, row - 1)) for row in given.row[given.on]}
    assert len(pairs & true) > 0.9 * len(pairs | true)
    for other in (pl.from_pandas(given), pa.Table.from_pandas(given, preserve_index=False)):
        pd.testing.assert_frame_equal(model.infer(other).to_pandas(), found)


@pytest.mark.usefixtures("training_in_this_process")
def test_the_commands_learn_the_same_and_take_a_saved_model(model, frame, lcm, tmp_path, monkeypatch):
    def succeed(line):
        status, out, err = lcm(*line.split())
        assert status == 0, err
        return out

    monkeypatch.chdir(tmp_path)
    frame.to_parquet("frame.parquet")
    succeed("import table frame.parquet --scene tray --label kind --drop on --out shards")
    succeed("train --data shards --out run --structure.relax_steps 20 --structure.joint_steps 10")
    told_by_import = {"sample": {"left_out"}}
    assert load("run").graph.model_dump(exclude=told_by_import) == model.graph.model_dump(exclude=told_by_import)

    model.save("saved")
    frame.rename(columns={"x": "X"}).to_parquet("upper.parquet")
    succeed("import table upper.parquet --scene tray --label kind --drop on --out upper")
    succeed("infer saved --data upper --out graphs")
    written, inferred = pq.read_table("graphs").to_pandas(), load("saved").infer(frame)
    triples = [[each["subject"], each["predicate"], each["object"]] for row in written.relations for each in row]
    assert triples == inferred.to_pandas()[["subject", "predicate", "object"]].to_numpy().tolist() != []
    assert written.typicality.tolist() == pytest.approx(inferred.scenes.typicality.tolist(), abs=0.01)
    assert json.loads(succeed("evaluate saved --data shards --json"))["scenes"] == 1500
    (tmp_path / "scene.json").write_text(succeed("sample saved --scenes 1"))
    assert json.loads(succeed("edit saved scene.json --set 0.size=1.5"))["objects"][0]["attributes"]["size"] == 1.5
    succeed("report saved")
    assert {"report.html", "graph.png", "graph.graphml"} <= {file.name for file in (tmp_path / "saved").iterdir()}
    assert "saved from Python" in lcm("train", "--data", "shards", "--out", "saved").err

    frame.assign(size=100 * frame["size"]).to_parquet("cm.parquet")
    succeed("import table cm.parquet --scene tray --label kind --drop on --out cm")
    status, _, err = lcm("infer", "saved", "--data", "cm", "--out", "other")
    assert (status, "'size'" in err, "--allow-unlike" in err) == (2, True, True)
    assert not list((tmp_path / "other").iterdir())
    succeed("infer saved --data cm --out other --allow-unlike")
    assert pq.read_table("other")["typicality"].to_numpy().max() < 0.01


def test_saving_overwrites_nothing(model, stacked_model, tmp_path, s3):
    for url in (tmp_path / "a [run]", f"{s3}/run"):
        model.save(url)
        model.save(url)
        with pytest.raises(InputError, match="not an empty folder"):
            stacked_model.save(url)
        assert load(url).to_bytes() == model.to_bytes()
    with pytest.raises(InputError, match="not an empty folder"):
        model.save(tmp_path)


def test_fitting_is_silent_and_imports_no_ray(tmp_path):
    script = f"""
import sys, lcm, numpy, pyarrow
frame = pyarrow.table({{"a": numpy.random.default_rng(0).random(100)}})
model = lcm.fit(frame, settings={{"structure.relax_steps": 1, "structure.joint_steps": 1}})
model.infer(frame)
model.save({str(tmp_path)!r})
assert "ray" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"scenes": "tray"}, "scenes is not one of .*scene"),
        ({"scene": "shelf"}, "'shelf' is not one of"),
        ({"settings": {"structure.forbids": []}}, "did you mean structure.forbid"),
        ({"settings": {"seed": -1}}, "seed = -1"),
        ({"settings": {"supervision": "labels"}}, "needs images"),
    ],
)
def test_a_wrong_keyword_is_named(frame, keywords, message):
    with pytest.raises(InputError, match=message):
        fit(frame, **keywords)


@pytest.mark.parametrize("gaps", [0, 0.25])
def test_typicality_is_uniform_whatever_the_objects_and_gaps(model, fresh, gaps):
    holes = np.random.default_rng(0).random((len(fresh), len(NUMBERS))) < gaps
    scenes = model.infer(fresh.assign(**fresh[NUMBERS].mask(holes))).scenes
    for _, typicality in scenes.groupby("objects").typicality:
        assert kstest(typicality, "uniform").statistic < 0.15


def test_a_scene_that_breaks_a_mechanism_or_holds_a_sentinel_is_atypical(model, fresh):
    spoilt, firsts = fresh.copy(), fresh.groupby("tray").head(1).index
    spoilt.loc[firsts[:20], "x"] = -9999
    spoilt.loc[firsts[20:40], "mass"] += 4  # Within the range of masses, mostly.
    typicality = model.infer(spoilt).scenes.typicality
    assert typicality[:20].max() < 0.01
    assert typicality[20:40].median() < 0.05


UNLIKE = {
    "renamed": ("'x'", lambda f: f.rename(columns={"x": "place"})),
    "no scene attribute": ("'light'", lambda f: f.drop(columns="light")),
    "larger": ("'size'", lambda f: f.assign(size=2.54 * f["size"])),
    "smaller, within its range": ("'x'", lambda f: f.assign(x=f.x / 100)),
    "smaller scene attribute": ("'light'", lambda f: f.assign(light=f.light / 100)),
    "offset": ("'mass'", lambda f: f.assign(mass=f.mass + 273)),
    "offset, within its range": ("'mass'", lambda f: f.assign(mass=f.mass + 4.8)),
    "labels": ("label", lambda f: f.assign(kind="other " + f.kind)),
}
ALIKE = {
    "letter case": lambda f: f.rename(columns={"x": "X"}),
    "shifted": lambda f: f.assign(size=1.1 * f["size"], mass=f.mass + 1),
    "large ones": lambda f: f[f["size"] > 1.8],
    "central ones": lambda f: f[f.x.abs() < 0.25],
    "dark ones": lambda f: f[f.light < -1],
    "one label": lambda f: f[f.kind == "box"],
    "a new label": lambda f: f.assign(kind=f.kind.replace("box", "cone")),
    "dirty": lambda f: f.assign(mass=f.mass.mask(f.index % 10 == 0, -9999), x=f.x.mask(f.index % 2 == 0)),
}


@pytest.mark.parametrize("rows", [40, 1000])
@pytest.mark.parametrize("kind", UNLIKE)
def test_an_unlike_frame_is_refused_by_name(model, fresh, kind, rows):
    name, change = UNLIKE[kind]
    with pytest.raises(InputError, match=f"allow_unlike.*\n  {name} [^\n]*$"):
        model.infer(change(fresh[:rows]))
    assert len(model.infer(change(fresh[:rows]), allow_unlike=True).scenes) == fresh[:rows].tray.nunique()


@pytest.mark.parametrize("kind", ALIKE)
def test_a_shifted_selected_or_dirty_frame_is_read(model, fresh, kind):
    given = ALIKE[kind](fresh[:2000])
    assert model.infer(given).scenes.scene.tolist() == given.tray.unique().tolist()


def test_short_frames_get_the_answers_of_a_long_one(model, fresh):
    whole = model.infer(fresh[:200])
    for tray in range(0, 7 * 25, 7):
        part = model.infer(fresh[fresh.tray == tray])
        assert part.scenes.nll.item() == pytest.approx(whole.scenes.nll[tray // 7], abs=1e-3)
        assert part.scenes.typicality.item() == pytest.approx(whole.scenes.typicality[tray // 7], abs=0.01)
        assert len(part.to_pandas()) == (whole.to_pandas().scene == tray).sum()


def test_the_manuals_example_finds_what_it_says(tmp_path, monkeypatch):
    page, names = (Path(__file__).parents[2] / "docs/python.md").read_text(encoding="utf-8"), {}
    monkeypatch.chdir(tmp_path)
    exec(page.split("```python\n")[1].split("```")[0], names)
    assert {(edge.cause, edge.effect) for edge in names["same"].graph.edges} == {("size", "mass"), ("x", "x")}
