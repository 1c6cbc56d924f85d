"""A table's shards and its data frame give the same scenes, with or without a model's schema."""

from dataclasses import fields

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest
import torch

from lcm.data.frames.options import TableOptions
from lcm.data.frames.scenes import to_scenes
from lcm.data.frames.table import read_frame
from lcm.data.scenes import Scenes
from lcm.errors import InputError
from pipelines.data.decoding import Piece, Reading, read_piece
from pipelines.data.mapping import read_batches
from pipelines.data.settings import DataSettings
from pipelines.data.survey import Survey
from pipelines.importers import table
from pipelines.importers.options import Options
from pipelines.shards.listing import list_shards
from pipelines.shards.publish import _members
from pipelines.shards.tar import pack


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 1200
    scene = np.arange(n) // 2
    columns = {
        "Scene": scene,
        "clip": scene // 20,
        "serial": rng.permutation(n),
        "label": pd.array(rng.choice([1, 2, None], n), "Int64"),
        "light": rng.normal(size=n).round(3)[scene],
        "count": pd.array(rng.choice([3, 5, 8, None], n), "Int64"),
        "lit": pd.array(rng.choice([True, False, None], n), "boolean"),
        "city": [f"c{number}" for number in rng.integers(400, size=n)],
        "grade": ["1", "2"] * 30 + list(rng.choice(["low", "high"], n - 60)),
        "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**7, size=n), "s"),
        "took": pd.to_timedelta(rng.integers(10**6, size=n), "s"),
        "mass": [f"{number:.2f} kg" for number in rng.random(n)],
        "notes": rng.choice(["", "redo this, please"], n),
    }
    return pd.DataFrame(columns)


def through_shards(path, schema=None):
    (path.parent / "shards").mkdir(exist_ok=True)
    samples = [sample for _, job in table.convert(str(path), Options()).jobs for sample in job()]
    members = [(f"{each.key}.{ending}", data) for each in samples for ending, data in _members(each, True) if data]
    (path.parent / "shards/table.tar").write_bytes(pack(members))
    shards, survey = list_shards(str(path.parent / "shards")), Survey(DataSettings())
    for chunk in read_piece(Reading(DataSettings(), None), Piece(shards[0], 0)):
        survey.add(chunk, verbatim=True)
    schema = schema or survey.schema("auto", None, "")
    return Scenes.concatenate([batch.scenes for batch in read_batches(shards, schema, DataSettings())]), schema


def assert_same(found, expected):
    for field in fields(Scenes):
        torch.testing.assert_close(
            getattr(found, field.name), getattr(expected, field.name), rtol=1e-15, atol=0, equal_nan=True
        )


READERS = {
    "pandas": pd.read_csv,
    "nullable": lambda path: pd.read_csv(path, dtype_backend="numpy_nullable"),
    "backed by Arrow": lambda path: pd.read_csv(path, dtype_backend="pyarrow"),
    "all text": lambda path: pd.read_csv(path, dtype=object, keep_default_na=False),
    "categoricals": lambda path: pd.read_csv(path).astype("category"),
    "dates and an index": lambda path: pd.read_csv(path, parse_dates=["when"], index_col=["clip", "Scene"]),
    "a reset index": lambda path: pd.read_csv(path, index_col=0).reset_index(),
    "Polars": lambda path: pl.read_csv(path, infer_schema_length=None),
    "lazy Polars": lambda path: pl.scan_csv(path, infer_schema_length=None, try_parse_dates=True),
    "Arrow": pyarrow.csv.read_csv,
}


def test_a_frame_gives_the_scenes_and_schema_of_its_shards_however_it_was_read(frame, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(frame.to_csv().replace("\n7,", "\n" + "," * frame.shape[1] + "\n7,"))
    expected, schema = through_shards(path)
    assert [each.name for each in schema.attributes] == ["city", "count", "grade", "lit", "mass", "took", "when"]
    assert (schema.labels, schema.scene_attributes[0].name, len(expected.group.unique())) == (("1", "2"), "light", 30)
    for name, given in [*((name, reader(path)) for name, reader in READERS.items()), ("never saved", frame)]:
        scenes, found = to_scenes(read_frame(given, TableOptions()))
        assert found == schema, name
        assert_same(scenes, expected)


@pytest.mark.parametrize("rows", [2, 60])
def test_the_schema_and_not_the_length_decides_how_a_table_is_read(frame, tmp_path, rows):
    whole, schema = to_scenes(read_frame(frame, TableOptions()))
    short = frame[:rows].assign(city=frame.city.str.replace("c", "C").where(frame.city.str.len() > 2, frame.city))
    short.to_csv(path := tmp_path / "short.csv")
    alone = read_frame(short, TableOptions())
    assert ("light" in alone.attributes, "city" in alone.set_aside) == (True, rows == 60)
    for scenes, _ in (
        through_shards(path, schema),
        to_scenes(read_frame(pd.read_csv(path), TableOptions(), schema), schema),
    ):
        for name in ("identity", "labels", "values", "scene_values"):
            torch.testing.assert_close(getattr(scenes, name), getattr(whole[: rows // 2], name), equal_nan=True)


def test_an_attribute_of_objects_stays_theirs_where_a_table_repeats_it_and_not_the_reverse(frame, tmp_path):
    varied = frame.assign(light=np.arange(len(frame)) / 7)
    (_, of_scenes), (_, of_objects) = (to_scenes(read_frame(each, TableOptions())) for each in (frame, varied))
    frame.to_csv(path := tmp_path / "table.csv")
    at = [each.name for each in of_objects.attributes].index("light")
    assert through_shards(path, of_objects)[0].values[..., at].flatten().tolist() == frame.light.tolist()
    varied.to_csv(path)
    for read in (lambda: through_shards(path, of_scenes), lambda: read_frame(varied, TableOptions(), of_scenes)):
        with pytest.raises(InputError, match=r"'light'.* differs within"):
            read()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a;b\n1;2\n", "separator"),
        ("0.5,1.5\n2.5,3.5\n", "--columns"),
        ("Title,,\na,b,c\n1,2,3\n", "title"),
        ("Title\na,b,c\n1,2,3\n", "title"),
        ("a,b\n0.5,1,\n1.5,2,\n", "index_col=False"),
        ("scene,a\ns1,1\ns2,2\nTotal,3\n", "row 3 is a row of totals"),
    ],
)
def test_a_file_that_pandas_misread_is_refused(tmp_path, content, cause):
    (tmp_path / "table.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_frame(pd.read_csv(tmp_path / "table.csv"), TableOptions())


def test_rows_point_into_the_frame_past_those_left_out():
    table = read_frame(pd.DataFrame({"scene": ["b", None, "a", "b"], "x": [0.5, None, 1.5, 2.5]}), TableOptions())
    assert (table.rows.tolist(), table.left_out) == ([0, 3, 2], {"empty rows": 1})


def test_a_spoilt_cell_of_a_scene_attribute_is_outvoted():
    light = np.repeat(np.arange(100) / 7, 3)
    light[4] = -9999
    table = read_frame(
        pd.DataFrame({"scene": np.arange(300) // 3, "light": light, "x": np.arange(300) / 9}), TableOptions()
    )
    assert table.scene_attributes["light"].to_pylist() == (np.arange(100) / 7).tolist()
    assert list(table.left_out.values()) == [1]


def test_runs_of_equal_rows_within_a_scene_make_no_scene_attribute():
    row = np.arange(2000)
    table = read_frame(pd.DataFrame({"scene": row // 40, "size": row // 20 / 7, "x": row / 9}), TableOptions())
    assert (list(table.attributes), table.left_out) == (["size", "x"], {})


def test_columns_that_pandas_numbered_are_no_missing_header():
    assert list(read_frame(pd.DataFrame({0: [0.5], 2: [1.5], 3: [2.5]}), TableOptions()).attributes) == ["0", "2", "3"]
