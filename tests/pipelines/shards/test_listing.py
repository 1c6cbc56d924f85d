import os
import shutil

import pytest

from lcm.errors import InputError
from pipelines import storage
from pipelines.shards.listing import fingerprint, list_shards, settled_shards, true_graph
from pipelines.shards.manifest import UNFINISHED
from pipelines.shards.tar import pack

SHARD = pack([("0.json", b'{"objects": [1]}')])


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    url = str(tmp_path / "data") if request.param == "local" else f"{request.getfixturevalue('s3')}/data"
    for name in ["t-00.tar", "t-01.tar", "t-02.TGZ", "more/u.tar", "notes.txt", "._t-00.tar", ".trash/v.tar"]:
        storage.write(f"{url}/{name}", SHARD)
    return url


def names(shards):
    return [storage.name(shard.url) for shard in shards]


def test_each_way_of_naming_shards(folder):
    assert names(list_shards(f"{folder}/")) == ["u.tar", "t-00.tar", "t-01.tar", "t-02.TGZ"]
    assert names(list_shards(f"{folder}/t-01.tar")) == ["t-01.tar"]
    assert names(list_shards(f"{folder}/*.tar")) == ["t-00.tar", "t-01.tar"]
    assert names(list_shards(f"{folder}/m*")) == names(list_shards(f"{folder}/*/*.tar")) == ["u.tar"]
    assert names(list_shards(f"{folder}/t-{{00..01}}.tar")) == ["t-00.tar", "t-01.tar"]
    for pattern, cause in [("t-{00..02}.tar", r"t-02\.tar: no such file"), ("x*", "no shards"), ("x", "no such file")]:
        with pytest.raises(InputError, match=cause):
            list_shards(f"{folder}/{pattern}")


def test_what_is_still_being_written_waits(folder):
    storage.write(f"{folder}/t-01.tar", SHARD[:1024])
    storage.write(f"{folder}/more/{UNFINISHED}", b"{}")
    settled = settled_shards(folder)
    assert (names(settled.shards), names(settled.waiting)) == (["t-00.tar", "t-02.TGZ"], ["u.tar", "t-01.tar"])
    with pytest.raises(InputError, match="has not finished"):
        list_shards(f"{folder}/more/*.tar")


def test_the_fingerprint_follows_the_contents_alone(tmp_path):
    storage.write(str(tmp_path / "a/t.tar"), SHARD)
    before = fingerprint(list_shards(str(tmp_path / "a")))
    shutil.move(tmp_path / "a", tmp_path / "b")
    os.utime(tmp_path / "b/t.tar", (0, 0))
    assert fingerprint(list_shards(str(tmp_path / "b"))) == before
    storage.write(str(tmp_path / "b/t.tar"), SHARD.replace(b"[1]", b"[2]"))
    assert fingerprint(list_shards(str(tmp_path / "b"))) != before


def test_a_withheld_graph_is_no_truth(handmade, tmp_path):
    shards = list_shards(handmade.tar(tmp_path / "a.tar", handmade.members([1])))
    (tmp_path / "graph.json").write_text('{"attributes": ["x"]}')
    assert true_graph(shards).attributes == ["x"]
    (tmp_path / "graph.json").write_text('{"attributes": ["x"], "withheld": "unknown"}')
    assert true_graph(shards) is None
