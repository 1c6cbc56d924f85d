import gzip
import io
import subprocess
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.shards.problems import Damage
from pipelines.shards.tar import Archive, CutShort, pack

MEMBERS = [("a.json", b"{}"), ("é" * 80 + ".png", bytes(1024)), ("b.json", b""), ("c.png", b"x" * 512)]
names = st.text("ab/é饱 =", min_size=1, max_size=150).map(lambda name: f"x{name}.x")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tar") / "shard.tar"

    def members(data):
        path.write_bytes(data)
        with Archive(str(path), len(data)) as archive:
            return [(member.name, archive.read(member)) for member in list(archive.members())]

    return members


def by_tarfile(members, form=tarfile.PAX_FORMAT, links=()):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=form) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5
            archive.addfile(info, io.BytesIO(data))
        for name, kind, target in links:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            archive.addfile(info)
    return stream.getvalue()


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    members=st.lists(st.tuples(names, st.binary(max_size=1100)), max_size=5),
    form=st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_it_reads_what_tarfile_writes_and_the_reverse(read, members, form):
    assert read(by_tarfile(members, form)) == members
    with tarfile.open(fileobj=io.BytesIO(pack(members))) as archive:
        assert [(info.name, archive.extractfile(info).read()) for info in archive] == members


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(members=st.lists(st.tuples(names, st.binary(max_size=600) | st.just(bytes(2048))), max_size=4), data=st.data())
def test_a_cut_at_any_byte_is_never_a_silent_short_read(read, members, data):
    whole = data.draw(st.sampled_from([pack(members), by_tarfile(members), gzip.compress(pack(members), mtime=0)]))
    cut = data.draw(st.integers(0, len(whole) - 1) | st.sampled_from(range(0, len(whole), 512)))
    try:
        found = read(whole[:cut])
    except CutShort:
        return
    assert found == members
    assert not any(whole[cut - 1024 :])


@pytest.mark.parametrize("whole", [pack(MEMBERS), gzip.compress(pack(MEMBERS))], ids=["plain", "gzip"])
def test_cuts_all_along_one_shard_are_noticed(read, whole):
    for cut in [*range(0, len(whole), 512), *range(1, len(whole), 1 + len(whole) // 500)]:
        with pytest.raises(CutShort):
            read(whole[:cut])


def test_a_changed_header_byte_is_noticed(read):
    whole = pack([("a.json", b"{}"), ("b.json", b"{}")])
    for at in [*range(1024, 1024 + 154), *range(1024 + 156, 1536, 7)]:
        with pytest.raises(Damage, match="corrupt tar header at byte 1024"):
            read(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pack(MEMBERS) + pack(MEMBERS), "two tars were joined"),
        (bytes(1024) + pack(MEMBERS)[1024:], "blanked"),
        (pack(MEMBERS)[:1024] + bytes(2**21), "cut short"),
        (b"<html>" * 200, "not a tar"),
        (gzip.compress(pack(MEMBERS))[:-8] + bytes(8), "gzip stream is corrupt"),
    ],
    ids=["joined", "blanked", "preallocated", "html", "checksum"],
)
def test_damage_is_named(read, data, cause):
    with pytest.raises(Damage, match=cause):
        read(data)


def test_links_within_the_archive_are_followed(read):
    links = [("d/hard", tarfile.LNKTYPE, "d/a"), ("d/soft", tarfile.SYMTYPE, "a"), ("d/", tarfile.DIRTYPE, "")]
    assert read(by_tarfile([("./d/a", b"1")], links=links)) == [("d/a", b"1"), ("d/hard", b"1"), ("d/soft", b"1")]
    with pytest.raises(Damage, match="is a link"):
        read(by_tarfile([], links=[("a.png", tarfile.SYMTYPE, "../elsewhere.png")]))


def test_a_name_split_into_a_ustar_prefix_is_joined(read):
    members = [("folder" * 20 + "/a.png", b"1")]
    assert read(by_tarfile(members, tarfile.USTAR_FORMAT)) == members


@pytest.mark.parametrize("form", ["--format=gnu", *(f"--sparse-version={each}" for each in ("0.0", "0.1", "1.0"))])
def test_sparse_files_are_read_as_gnu_tar_writes_them(read, tmp_path, form):
    """Sixty stretches take several extension headers, and more than one block of a map."""
    if b"GNU" not in subprocess.run(["tar", "--version"], capture_output=True).stdout:
        pytest.skip("needs GNU tar")
    with (tmp_path / "a.npy").open("wb") as file:
        for number in range(1, 61):
            file.seek(number * 2**14)
            file.write(bytes([number]) * 700)
        file.truncate(2**20)
    (tmp_path / "b.json").write_bytes(b"{}")
    command = ["tar", "--create", "--sparse", "--hole-detection=raw", "--format=posix", form, "a.npy", "b.json"]
    whole = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    if len(whole) > 2**19:
        pytest.skip("this disk stores no holes")
    members = [(name, (tmp_path / name).read_bytes()) for name in ("a.npy", "b.json")]
    assert read(whole) == read(gzip.compress(whole)) == members
    for cut in range(512, 8192, 512):
        with pytest.raises(CutShort):
            read(whole[:cut])


@pytest.mark.parametrize("extents", ["0,3", "9,2", "0,2,4", "x,2"])
def test_a_sparse_map_that_does_not_fit_its_data_is_damage(read, extents):
    info = tarfile.TarInfo("a.npy")
    info.size, info.pax_headers = 2, {"GNU.sparse.size": "10", "GNU.sparse.map": extents}
    with pytest.raises(Damage, match="corrupt map"):
        read(info.tobuf() + b"ab".ljust(1536, b"\0"))
