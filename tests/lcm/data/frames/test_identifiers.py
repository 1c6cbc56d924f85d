import numpy as np
import pyarrow as pa
import pytest

from lcm.data.frames.options import TableOptions
from lcm.data.frames.table import read_frame

N = 1200
ROW = np.arange(N)
A = np.random.default_rng(1).normal(size=N)


def named(stem, numbers):
    return [f"{stem}{number}" for number in numbers]


def read(columns, objects=1, rows=ROW, **options):
    scene = {"scene": ROW // objects} if objects > 1 else {}
    return read_frame(pa.table(scene | {"a": A} | columns).take(rows), TableOptions(**options))


IDS = {
    "counter": ("k", lambda rng: ROW + 1),
    "shuffled counter": ("k", lambda rng: 10_000 + rng.permutation(N)),
    "counter with gaps": ("k", lambda rng: np.cumsum(rng.integers(1, 12, N))),
    "shuffled with gaps": ("k", lambda rng: rng.choice(5 * N, N, replace=False)),
    "counter with empty cells": ("k", lambda rng: np.where(rng.random(N) < 0.1, np.nan, ROW)),
    "sparse, but named": ("Serial No.", lambda rng: rng.integers(10**9, size=N)),
    "named": ("userID", lambda rng: rng.integers(10**9, size=N)),
    "text": ("tag", lambda rng: [f"{number:012x}z" for number in rng.integers(2**48, size=N)]),
    "numbered text": ("tag", lambda rng: named("P-", rng.permutation(N))),
    "remarks": ("Comment", lambda rng: rng.choice(["", "", "fine", "redo"], N)),
    "sentences": ("seen", lambda rng: named("it was moved by hand to shelf ", rng.geometric(1 / 900, N))),
}
ATTRIBUTES = {
    "counts": ("k", lambda rng: rng.poisson(30, N)),
    "dense integers": ("k", lambda rng: rng.integers(N, size=N)),
    "integers that never repeat": ("k", lambda rng: rng.integers(10**9, size=N)),
    "sorted integers": ("k", lambda rng: np.sort(rng.integers(20 * N, size=N))),
    "sorted levels": ("k", lambda rng: ROW // 40),
    "ranks of another column": ("k", lambda rng: (A + rng.normal(size=N)).argsort().argsort()),
    "a sweep with a quantity's name": ("dose", lambda rng: ROW),
    "days": ("day", lambda rng: ROW),
    "a number of things": ("number", lambda rng: rng.integers(100, size=N)),
    "hundreds of categories": ("city", lambda rng: named("c", rng.integers(400, size=N))),
    "rare categories": ("city", lambda rng: named("c", rng.zipf(1.3, N) % 900)),
    "sorted categories": ("city", lambda rng: named("c", np.sort(rng.integers(200, size=N)))),
    "codes of categories": ("store_id", lambda rng: rng.integers(150, size=N)),
    "codes of kinds": ("material_id", lambda rng: np.sort(rng.integers(30, size=N))),
    "a few subjects": ("subject", lambda rng: ROW // 300),
    "an inner diameter": ("ID", lambda rng: rng.random(N)),
}


@pytest.mark.parametrize("objects", [1, 3])
@pytest.mark.parametrize("kind", IDS)
def test_an_id_is_left_out_and_counted_unless_it_is_kept(kind, objects):
    name, make = IDS[kind]
    column = {name: make(np.random.default_rng(2))}
    table = read(column, objects)
    assert [*table.attributes, *table.scene_attributes] == ["a"]
    assert [name in what for what in table.left_out] == [True]
    assert name in read(column, objects, keep=name).attributes


@pytest.mark.parametrize("objects", [1, 3])
@pytest.mark.parametrize("kind", ATTRIBUTES)
def test_an_attribute_stays(kind, objects):
    name, make = ATTRIBUTES[kind]
    table = read({name: make(np.random.default_rng(2))}, objects)
    assert name in table.attributes | table.scene_attributes
    assert table.groups is None


@pytest.mark.parametrize(
    "column",
    [
        {"k": ROW % 3},
        {"object_id": 7 + ROW % 3},
        {"k": named("obj", ROW % 3)},
        {"k": 10 * ROW},
        {"fish_id": ROW // 60 * 3 + ROW % 3},
    ],
    ids=["place", "named", "text", "tens", "tracks"],
)
def test_what_tells_a_scene_s_objects_apart_is_an_id(column):
    assert list(read(column, 3).attributes) == ["a"]


def test_two_counters_do_not_vouch_for_each_other():
    shuffled = np.random.default_rng(2).permutation(N)
    assert list(read({"j": shuffled, "k": shuffled + 5000}).attributes) == ["a"]


def test_an_id_is_found_among_repeated_rows():
    assert list(read({"k": ROW}, rows=np.repeat(ROW, 3)).attributes) == ["a"]


@pytest.mark.parametrize(
    "column",
    [
        {"Subject": np.random.default_rng(2).permutation(ROW // 30)},
        {"clip": ROW // 30},
        {"take": ROW // 30},
        {"from": named("video_", ROW // 30)},
        {"from": named("f", np.random.default_rng(2).permutation(40)[ROW // 30])},
    ],
    ids=["subjects", "clips", "takes", "named as clips", "unsorted runs"],
)
def test_a_column_of_clips_or_subjects_is_the_group(column):
    table = read(column)
    assert table.groups == list(map(str, *column.values(), strict=True))
    assert list(table.attributes) == ["a"]


def test_scenes_that_are_numbered_afresh_in_each_clip_stay_apart():
    table = read({"scene": ROW // 3 % 10, "clip": ROW // 30})
    assert (len(table), table.keys[11], table.groups[11]) == (400, "1/1", "1")
    assert len(read({"seq": ROW % 3}, 3)) == 400
