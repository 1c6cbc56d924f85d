"""Mode `regions` from shards to every output, on images that differ in size and of which some are empty."""

import colorsys
import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from lcm import load
from lcm.errors import InputError
from pipelines.data.prepared import prepare
from pipelines.data.settings import DataSettings
from pipelines.scene_files import read_scene
from pipelines.shards.listing import list_shards

QUICK = ("--structure.paradigm=CRL", "--structure.relax_steps=5", "--structure.joint_steps=5")
DATA = DataSettings()


def scene(handmade, number, masks=None):
    """Up to two squares, one in each half, whose hue rises with their size. Odd scenes have masks, and even boxes."""
    generator, width = np.random.default_rng(number), (160, 200, 120)[number // 6 % 3]
    pixels, ids = np.full((width // 2, width, 3), 60, np.uint8), np.zeros((width // 2, width), np.uint8)
    objects = []
    for index in range(min(number % 5, 2)):
        share, across, down = generator.uniform([0.05, 0.1, 0.1], [0.18, 0.4, 0.4])
        side = round(share * width)
        left, top = round((across + index / 2) * width - side / 2), round(down * width - side / 2)
        hue = (4 * share - 0.4 + generator.uniform(-0.05, 0.05)) % 1
        pixels[top : top + side, left : left + side] = np.round(255 * np.array(colorsys.hsv_to_rgb(hue, 0.8, 0.9)))
        ids[top : top + side, left : left + side] = index + 1
        objects.append({"label": "<b>tile", "box": [left, top, side, side]})
    members = {"png": handmade.image(pixels), "json": {"objects": objects}}
    if number % 2 if masks is None else masks:
        members |= {"json": {"objects": [{"label": "<b>tile"} for _ in objects]}, "instances.png": handmade.image(ids)}
    return members, objects, ids


def write(handmade, path, scenes):
    members = [(f"{key}.{ending}", data) for key, each in scenes.items() for ending, data in each.items()]
    return list_shards(handmade.tar(path, members))


@pytest.fixture(scope="module")
def data(handmade, tmp_path_factory):
    folder = tmp_path_factory.mktemp("regions")
    write(handmade, folder / "data/a.tar", {n: scene(handmade, n)[0] for n in range(300)})
    return folder / "data"


@pytest.fixture(autouse=True)
def in_this_process(ray_session, without_ray_train, monkeypatch):
    monkeypatch.setattr("pipelines.data.decoding._SLIGHT_PICTURED_BYTES", 2**23)
    with without_ray_train():
        yield


@pytest.fixture
def run(data, lcm):
    assert lcm("train", "--data", data, "--out", data.parent / "run", *QUICK).status == 0
    return data.parent / "run"


def test_the_graph_is_over_the_measurements_and_the_report_shows_the_images(run):
    graph = load(run).graph
    assert graph.attributes == ["x", "y", "size", "hue", "saturation", "brightness"]
    assert [{edge.cause, edge.effect} for edge in graph.edges] == [{"size", "hue"}]
    page, exhibits = (run / "report.html").read_text(), json.loads((run / "exhibits.json").read_text())["scenes"]
    assert {each["aspect"] for each in exhibits} == {0.5}
    assert page.count("data:image/jpeg") == len(exhibits) == 8
    assert (
        page.count("<rect") == page.count(" &lt;b&gt;tile</text>") == sum(min(int(e["key"]) % 5, 2) for e in exhibits)
    )


def test_inference_gives_the_boxes_and_masks_at_the_size_of_each_image(run, data, lcm, handmade, tmp_path):
    assert lcm("infer", run, "--data", data, "--out", tmp_path / "out").status == 0
    for row in pq.read_table(tmp_path / "out").to_pylist():
        _, objects, ids = scene(handmade, int(row["key"]))
        assert [{"label": each["label"], "box": each["box"]} for each in row["objects"]] == objects
        np.testing.assert_array_equal(Image.open(io.BytesIO(row["mask"])), ids)
    assert json.loads(lcm("evaluate", run, "--data", data, "--json").out).keys() >= {"nll"}
    write(handmade, tmp_path / "bare.tar", {1: {"png": scene(handmade, 1)[0]["png"]}})
    refused = lcm("infer", run, "--data", tmp_path / "bare.tar", "--out", tmp_path / "none")
    assert (refused.status, "boxes or given masks" in refused.err) == (2, True)


def test_one_image_is_read_with_the_files_beside_it_and_edited_without_a_picture(run, lcm, handmade, tmp_path):
    members, objects, ids = scene(handmade, 3)
    (tmp_path / "one.png").write_bytes(members["png"])
    with pytest.raises(InputError, match=r"one\.instances\.png"):
        read_scene(tmp_path / "one.png", model := load(run))
    (tmp_path / "one.instances.png").write_bytes(members["instances.png"])
    seen = model.infer(read_scene(tmp_path / "one.png", model))
    assert seen.boxes[0].tolist() == [each["box"] for each in objects]
    np.testing.assert_array_equal(seen.masks[0], ids)
    edited, drawn = lcm("edit", run, tmp_path / "one.png", "--set=0.x=0.2"), lcm("sample", run, "--out", tmp_path / "s")
    assert json.loads(edited.out)["objects"][0]["attributes"]["x"] == pytest.approx(0.2)
    assert all("no picture" in text for text in (edited.err, drawn.out))
    assert {path.suffix for path in (tmp_path / "s").iterdir()} == {".json"}


def test_the_users_attributes_come_before_measurements(lcm, handmade, tmp_path):
    scenes = {n: scene(handmade, n, masks=False)[0] for n in range(100)}
    for number, members in scenes.items():
        for index, each in enumerate(members["json"]["objects"]):
            each["attributes"] = {"mass": np.random.default_rng([number, index]).normal()}
    write(handmade, tmp_path / "a.tar", scenes)
    assert lcm("train", "--data", tmp_path / "a.tar", "--out", tmp_path / "run", *QUICK).status == 0
    assert lcm("infer", tmp_path / "run", "--data", tmp_path / "a.tar", "--out", tmp_path / "out").status == 0
    rows = pq.read_table(tmp_path / "out").to_pylist()
    assert [row["objects"] for row in rows] == [members["json"]["objects"] for members in scenes.values()]


def test_retraining_compares_versions_on_the_measurements(lcm, handmade, tmp_path):
    for name, first in (("a", 0), ("b", 150)):
        write(handmade, tmp_path / f"data/{name}.tar", {n: scene(handmade, n)[0] for n in range(first, first + 150)})
        result = lcm("retrain", "--data", tmp_path / "data", "--out", tmp_path / "registry", *QUICK)
        assert result.status == 0, result.err
    decisions = [json.loads(path.read_text()) for path in (tmp_path / "registry").rglob("decision.json")]
    assert sorted(len(each["contests"]) for each in decisions) == [0, 1]


def test_regions_are_the_default_only_where_every_scene_has_them(handmade, tmp_path):
    scenes = {n: scene(handmade, 5 * (n < 6) * n + (n >= 6))[0] for n in range(12)}  # The first ones are empty.
    valued = {"objects": [{"box": [1, 1, 4, 4], "attributes": {"mass": 2}}]}
    cases = [
        ({}, "regions", []),
        ({7: scenes[7] | {"json": valued}}, "regions", ["mass"]),
        ({7: {"png": scenes[7]["png"], "json": {"objects": [{"label": "a"}]}}}, "labels", []),
        ({n: {"png": scenes[n]["png"]} for n in range(6)}, "labels", []),
    ]
    for number, (changes, mode, names) in enumerate(cases):
        schema = prepare(write(handmade, tmp_path / f"{number}.tar", scenes | changes), DATA).schema
        assert (schema.supervision, [each.name for each in schema.attributes]) == (mode, names)


@pytest.mark.parametrize(
    ("box", "ids", "cause"),
    [
        ([1, 2, 3], None, r"must be \[x, y, width, height\]"),
        ([5, 5, -2, 3], None, "no side below 0"),
        ([0.2, 0.3, 0.1, 0.1], None, "in shares of the image"),
        ([900, 5, 10, 10], None, "far outside the image of 160×80"),
        (None, np.full((80, 160), 2, np.uint8), "the id 2, but 1 objects"),
        (None, np.ones((160, 80), np.uint8), "the mask has 80×160 pixels"),
    ],
)
def test_a_region_that_cannot_be_meant_is_refused(handmade, tmp_path, box, ids, cause):
    members = {"png": scene(handmade, 0)[0]["png"], "json": {"objects": [{"box": box}]}}
    members |= {} if ids is None else {"instances.png": handmade.image(ids)}
    with pytest.raises(InputError, match=f"scene '0'.*{cause}"):
        prepare(write(handmade, tmp_path / "a.tar", {0: members}), DATA)


def test_measurements_that_are_as_good_as_constant_refuse_no_input(lcm, handmade, tmp_path):
    def noisy(number):
        members, _, _ = scene(handmade, number, masks=True)
        pixels = np.array(Image.open(io.BytesIO(members["png"])))
        grain = np.random.default_rng(number).integers(0, 3, pixels.shape, np.uint8)
        return members | {"png": handmade.image(pixels + grain)}

    write(handmade, tmp_path / "data/a.tar", {number: noisy(number) for number in range(120)})
    assert lcm("train", "--data", tmp_path / "data", "--out", tmp_path / "run", *QUICK).status == 0
    assert load(tmp_path / "run").encoder.marginals.isfinite().any()
    status, _, err = lcm("infer", tmp_path / "run", "--data", tmp_path / "data", "--out", tmp_path / "out")
    assert status == 0, err
    assert 0.3 < pq.read_table(tmp_path / "out")["typicality"].to_numpy().mean() < 0.7
