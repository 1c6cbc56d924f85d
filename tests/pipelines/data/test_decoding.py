"""Shards as they really come give the same scenes as the clean form, and bad ones say what is wrong."""

import gzip
import io
import json
import subprocess

import numpy as np
import pytest
import torch
import webdataset

from lcm.data.schema import Attribute, Schema
from lcm.errors import InputError
from pipelines.data.mapping import read_batches
from pipelines.data.settings import DataSettings
from pipelines.shards.listing import list_shards

SCHEMA = Schema(
    supervision="anchored",
    attributes=(Attribute(name="tone", categories=("blue", "red")), Attribute(name="x")),
    scene_attributes=(Attribute(name="light"),),
    labels=("ball", "cube"),
    max_objects=3,
    image_size=(12, 16),
)
NUMBERS = range(7)


def read(url, schema=SCHEMA, truth=False, **settings):
    (batch,) = read_batches(list_shards(str(url)), schema, DataSettings(**settings), truth=truth)
    return batch


def assert_is_clean(batch, handmade):
    scenes = batch.scenes[batch.scenes.scene_values[:, 0].argsort()]
    assert scenes.scene_values[:, 0].tolist() == [number / 2 for number in NUMBERS]
    assert scenes.count.tolist() == [0, 1, 2, 3, 0, 1, 2]
    assert scenes.labels[2:4].tolist() == [[1, 0, -1], [1, 0, 1]]
    np.testing.assert_array_equal(scenes.values[2], [[1, 2], [1, 2.25], [np.nan, np.nan]])
    np.testing.assert_array_equal(scenes.images, [handmade.pixels(number) for number in NUMBERS])


def renamed(change):
    return lambda members: [(change(name), data) for name, data in members]


def as_npy_gz(png):
    from PIL import Image

    stream = io.BytesIO()
    np.save(stream, np.asarray(Image.open(io.BytesIO(png))))
    return gzip.compress(stream.getvalue())


FORMS = {
    "clean": list,
    "dot-slash": renamed(lambda name: f"./{name}"),
    "folders": renamed(lambda name: f"v1.0/train/{name}"),
    "long-and-foreign": renamed(lambda name: "größe饱" * 30 + name),
    "upper-case": renamed(str.upper),
    "dots-in-keys": renamed(lambda name: f"img_0.5.{name}"),
    "named-image": lambda members: [
        *renamed(lambda name: name.replace(".png", ".input.png"))(members),
        ("s1.depth.png", b"?"),
    ],
    "far-apart": lambda members: members[::2] + members[1::2][::-1],
    "macos": lambda members: [(f"{at}._{name}", b"\0\5") for name, _ in members for at in ("", "__MACOSX/")] + members,
    "extras": lambda members: [
        *members,
        *[("s1.depth.png", b"?"), ("s2.cls", b"3"), ("README.md", b"hi"), ("info.json", [1]), ("s9.truth.json", b"?")],
    ],
    "byte-order-mark": lambda members: [
        (name, json.dumps(data).encode("utf-8-sig") if name.endswith("json") else data) for name, data in members
    ],
    "peers": lambda members: [
        (name.replace("png", "image.npy.gz"), as_npy_gz(data)) if name.endswith("png") else (name, data)
        for name, data in members
    ],
}


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("form", FORMS)
def test_an_odd_shard_gives_the_clean_scenes(handmade, tmp_path, form, mode):
    assert_is_clean(read(handmade.tar(tmp_path / "a.tar", FORMS[form](handmade.members(NUMBERS)), mode)), handmade)


def test_shards_made_by_tar_and_by_webdataset(handmade, tmp_path):
    (tmp_path / "files").mkdir()
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        for number in NUMBERS:
            writer.write({"__key__": f"s{number}", "png": handmade.pixels(number), "json": handmade.record(number)})
    subprocess.run(["tar", "xf", "a.tar", "-C", "files"], cwd=tmp_path, check=True)
    subprocess.run(["tar", "czf", "b.tgz", "-C", "files", "."], cwd=tmp_path, check=True)
    first, second = read(tmp_path / "a.tar"), read(tmp_path / "b.tgz")
    assert_is_clean(first, handmade)
    assert_is_clean(second, handmade)
    assert sorted(first.keys) == sorted(second.keys)


def test_a_shard_made_by_ray(handmade, tmp_path, ray_session):
    import ray.data

    rows = [
        {"__key__": f"s{n}", "png": handmade.image(handmade.pixels(n)), "json": json.dumps(handmade.record(n)).encode()}
        for n in NUMBERS
    ]
    ray.data.from_items(rows, override_num_blocks=1).write_webdataset(str(tmp_path), encoder=None)
    assert_is_clean(read(tmp_path), handmade)


def test_values_as_people_write_them(handmade, tmp_path):
    objects = b'[{"label": 3, "attributes": {"p": [1, 2], "on": true}}, {"label": 3.0, "attributes": {"p_0": NaN}}, {}]'
    schema = Schema(
        supervision="attributes",
        attributes=(Attribute(name="on", categories=("true",)), Attribute(name="p_0"), Attribute(name="p_1")),
        labels=("3",),
    )
    scenes = read(handmade.tar(tmp_path / "a.tar", [("0.json", b'{"objects": %s}' % objects)]), schema).scenes
    assert scenes.labels.tolist() == [[0, 0, -1]]
    np.testing.assert_array_equal(scenes.values[0], [[0, 1, 2], [np.nan] * 3, [np.nan] * 3])


@pytest.mark.parametrize(
    ("ending", "content", "settings", "cause"),
    [
        ("png", b"\x89PNG\r\n\x1a\n" + bytes(5), {}, "image is broken"),
        ("png", b"", {}, "not an image"),
        ("png", None, {}, "no image"),
        ("png", bytes(2**16), {"max_member_mb": 0.05}, "data.max_member_mb"),
        ("png", gzip.compress(bytes(2**20)), {"max_member_mb": 0.05}, "data.max_member_mb"),
        ("jpg", b"second", {}, "more than one image"),
        ("json", b'{"objects": [', {}, "bad JSON"),
        ("json", b"[" * 10**5, {}, "bad JSON"),
        ("json", b'{"scene": {"x": Infinity}}', {}, "not a finite number"),
        ("json", {"objects": ["cube"]}, {}, "must be a list of"),
        ("json", {"objects": [{"label": ["a"]}]}, {}, "a label must be"),
        ("json", {"objects": [{}] * 256}, {}, "data.max_objects"),
        ("json", {"objects": [{"attributes": {"v": [0] * 257}}]}, {}, "data.max_attributes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_scene_stops_the_job_unless_it_may_be_skipped(handmade, tmp_path, ending, content, settings, cause):
    members = dict(handmade.members(range(8))) | {f"s7.{ending}": content}
    url = handmade.tar(tmp_path / "a.tar", [member for member in members.items() if member[1] is not None])
    with pytest.raises(InputError, match=rf"a\.tar.*'s7.*{cause}"):
        read(url, **settings)
    assert_is_clean(read(url, skip_bad=1, **settings), handmade)


def test_truth_is_decoded_only_on_request(handmade, tmp_path):
    truth = handmade.record(2) | {"relations": [{"subject": 1, "predicate": "on", "object": 0}]}
    members = [
        *handmade.members(NUMBERS),
        ("s2.truth.json", truth),
        ("s2.mask.png", handmade.image(np.eye(3, dtype="u1"))),
    ]
    found = read(handmade.tar(tmp_path / "a.tar", members), truth=True).truth
    assert found[2].record == truth
    assert found[2].mask.tolist() == np.eye(3).tolist()
    assert found[1] == (None, None)
    url = handmade.tar(tmp_path / "b.tar", [*members, ("s3.truth.json", b"{"), ("s3.mask.png", b"?")])
    assert_is_clean(read(url), handmade)
    with pytest.raises(InputError, match=r"s3\.truth\.json.*bad JSON"):
        read(url, truth=True)


def test_what_the_model_does_not_know_is_unobserved(handmade, tmp_path):
    objects = [{"label": "cone", "attributes": {"tone": "green", "x": 1, "mass": 2}}] * 5
    batch = read(handmade.tar(tmp_path / "a.tar", [handmade.members([0])[0], ("s0.json", {"objects": objects})]))
    assert batch.scenes.labels.tolist() == [[-1] * 5]
    assert batch.labels == [["cone"] * 5]
    np.testing.assert_array_equal(batch.scenes.values[0], [[np.nan, 1]] * 5)
    assert torch.isnan(batch.scenes.scene_values).all()


@pytest.mark.parametrize(
    ("values", "cause"), [({"mass": 2}, "none of the model's attributes"), ({"x": "far"}, "holds words")]
)
def test_data_that_the_model_cannot_read_is_refused(handmade, tmp_path, values, cause):
    url = handmade.tar(tmp_path / "a.tar", [("0.json", {"objects": [{"attributes": values}]})])
    with pytest.raises(InputError, match=cause):
        read(url, SCHEMA.model_copy(update={"supervision": "attributes", "image_size": None}))


def test_a_shard_that_changes_after_it_was_listed_is_refused(handmade, tmp_path):
    shards = list_shards(handmade.tar(tmp_path / "a.tar", handmade.members(NUMBERS)))
    handmade.tar(tmp_path / "a.tar", handmade.members(range(2)))
    with pytest.raises(InputError, match="changed after"):
        list(read_batches(shards, SCHEMA, DataSettings()))


def test_scenes_after_a_huge_extra_member_are_read(handmade, tmp_path):
    members = handmade.members(NUMBERS)
    url = handmade.tar(tmp_path / "a.tgz", [*members[:5], ("s2.mp4", b"x" * 2**22), *members[5:]], "w:gz")
    assert_is_clean(read(url, max_member_mb=1), handmade)
