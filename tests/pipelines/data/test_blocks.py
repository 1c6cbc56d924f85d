from collections import Counter
from dataclasses import fields, replace

import numpy as np
import pyarrow as pa
import pytest

from lcm.data.splits import Places
from lcm.perception.regions.measurement import FIELDS
from pipelines.data.blocks import SCHEMA, from_block, to_block
from pipelines.data.chunk import Chunk, Column, Truth
from pipelines.shards.problems import Problem

RANDOM = np.random.default_rng(0)
BARE = Chunk(
    None, "a.tar", range(4, 4), [], Places.concatenate([]), [], np.empty(0, int), Column(np.empty(0)), {}, {}, []
)
FULL = Chunk(
    images=RANDOM.integers(256, size=(2, 3, 5, 3), dtype=np.uint8),
    shard="s3://b/größe.tar",
    span=range(7, 10),
    keys=["a", "b/c"],
    places=Places(np.array([-(2**63), 5]), np.array([2**63 - 1, 0]), np.array([np.nan, 1.5]), np.array([7, 9])),
    groups=[None, "g"],
    count=np.array([3, -1]),
    labels=Column(np.array([0, np.nan, 1]), ("cat", "dog")),
    attributes={"x": Column(RANDOM.normal(size=3)), "": Column(np.zeros(3), ("w",))},
    scene_attributes={"light": Column(np.array([np.inf, np.nan]))},
    sizes=[(30, 50), None],
    pictured=3,
    annotated=1,
    regional=2,
    regions=RANDOM.normal(size=(3, FIELDS)),
    instances=[b"\0\xff", b""],
    truth=[Truth({"objects": [{"attributes": {"x": 0.1}}]}, None), Truth(None, np.eye(2, 3, dtype=np.int32))],
    problems=[Problem(shard="a.tar", key="8", cause="bad JSON")],
    ignored=Counter(txt=2),
    regimes=Column(np.array([0, np.nan]), ("calm",)),
    intervened={"x": [0, 2]},
    checksum=2**32 - 1,
)


@pytest.mark.parametrize("chunk", [FULL, BARE, replace(BARE, truth=[], images=FULL.images[:0])], ids=len)
def test_a_chunk_comes_back_whole_from_among_other_rows(chunk):
    rows = pa.concat_tables(map(to_block, (FULL, chunk, BARE))).combine_chunks()
    found = from_block(rows.slice(1, 1))
    np.testing.assert_equal(vars(found), vars(chunk))
    assert list(map(type, vars(found).values())) == list(map(type, vars(chunk).values()))


def test_each_field_of_a_chunk_has_a_column():
    assert sorted(SCHEMA.names) == sorted(field.name for field in fields(Chunk))


def test_an_unusable_shard_comes_back_as_its_problem():
    problem = Problem(shard="a.tar", key=None, cause="it is cut short")
    assert from_block(to_block(problem)) == problem
