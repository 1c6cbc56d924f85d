import numpy as np
import pyarrow as pa
import pytest
import ray.data

from lcm.data.splits import identities, rows_of
from lcm.errors import InputError
from pipelines import read_scenes

pytestmark = pytest.mark.usefixtures("ray_session")


@pytest.mark.parametrize("memory_gb", [None, 0], ids=["kept", "streamed"])
def test_scenes_are_rows_of_arrow_blocks_with_one_schema(handmade, tmp_path, memory_gb):
    """One shard is empty, and another has no object at all."""
    for name, numbers in (("a", range(1, 40)), ("b", []), ("c", [0])):
        handmade.tar(tmp_path / f"{name}.tar", handmade.members(numbers))
    scenes = read_scenes(str(tmp_path), image_size=16, memory_gb=memory_gb).materialize()
    blocks = ray.get(scenes.to_arrow_refs())
    assert len({block.schema.to_string() for block in blocks}) == 1
    assert pa.types.is_struct(blocks[0].schema.field("scene").type)
    rows = {row["key"]: row for row in scenes.take_all()}
    assert scenes.count() == len(rows) == 40
    for number in range(40):
        row = rows[f"s{number}"]
        assert {name: row[name] for name in ("objects", "scene")} == handmade.record(number)
        np.testing.assert_array_equal(row["image"], handmade.pixels(number))
    assert rows["s0"]["shard"] == str(tmp_path / "c.tar")
    training = scenes.filter(lambda row: row["part"] == "train").map(lambda row: {"n": int(row["key"][1:])})
    expected = rows_of("train", identities(f"s{number}" for number in range(40))).tolist()
    assert sorted(row["n"] for row in training.take_all()) == expected


def test_boxes_and_regimes_are_columns(handmade, tmp_path):
    record = {"objects": [{"label": "cat", "box": [1, 2, 5, 4]}], "regime": "night", "group": "clip", "time": 3}
    shard = handmade.tar(tmp_path / "a.tar", [("0.png", handmade.image(handmade.pixels(0))), ("0.json", record)])
    (row,) = read_scenes(shard).take_all()
    assert {name: row[name] for name in record} == record


def test_a_cut_shard_and_a_wrong_setting_are_refused_at_once(handmade, tmp_path):
    shard = handmade.tar(tmp_path / "a.tar", handmade.members(range(3), images=False))
    with pytest.raises(InputError, match="image_size"):
        read_scenes(shard, imagesize=16)
    (tmp_path / "a.tar").write_bytes((tmp_path / "a.tar").read_bytes()[:2048])
    with pytest.raises(InputError, match="cut short"):
        read_scenes(shard)
