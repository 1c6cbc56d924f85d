import pytest

from pipelines.check import check
from pipelines.data.settings import DataSettings

pytestmark = pytest.mark.usefixtures("ray_session")


def test_it_counts_everything_and_lists_every_problem(handmade, tmp_path):
    handmade.tar(tmp_path / "a.tar", [*handmade.members(range(4)), ("s0.cls", b"1"), ("bad\x1b1.png", b"?")])
    handmade.tar(tmp_path / "b.tar", [*handmade.members(range(4)), ("bad2.json", b"{")])
    (tmp_path / "c.tar").write_bytes(b"")
    checked = check(str(tmp_path), DataSettings())
    assert (checked.scenes, checked.objects, checked.labels) == (8, 12, {"cube": 8, "ball": 4})
    assert (checked.supervision, checked.image_sizes, checked.ignored) == ("anchored", {"16×12": 8}, {".cls": 1})
    assert [(problem.shard[-5:], problem.key) for problem in checked.problems] == [
        ("a.tar", "bad\x1b1"),
        ("b.tar", "bad2"),
        ("c.tar", None),
    ]
    assert not checked.ok
    assert all(
        words in checked.text() for words in ("tone (2 categories)", "too small to train on", "the file is empty")
    )
    assert "\x1b" not in checked.text()
    assert check(f"{tmp_path}/[ab].tar", DataSettings(skip_bad=2)).ok


def test_the_shards_of_the_webdataset_library(samples):
    digits = check(str(samples / "webdataset/sample.tgz"), DataSettings())
    assert (digits.ok, digits.scenes, digits.supervision) == (True, 90, "none")
    texts = check(str(samples / "webdataset/compressed.tar"), DataSettings())
    assert not texts.ok
    assert "no scenes" in texts.text()
    assert ".txt.gz" in texts.text()
