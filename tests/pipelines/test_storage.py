import errno
import os
import pickle
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from lcm.errors import InputError
from pipelines import storage
from pipelines.s3 import PatientS3


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    return str(tmp_path / "a [b]") if request.param == "local" else f"{request.getfixturevalue('s3')}/a [b]"


class Relay:
    """Passes connections on to the S3 server, and breaks each after the next of `cuts` bytes of its answer."""

    def __init__(self):
        self.cuts, self.sent = [], []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.target = ("127.0.0.1", urlsplit(os.environ["AWS_ENDPOINT_URL"]).port)
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with suppress(OSError):
            while True:
                client, server = self.listener.accept()[0], socket.create_connection(self.target)
                cut = self.cuts.pop(0) if self.cuts else 2**40
                for ends in ((client, server, 2**40), (server, client, cut)):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, target, most):
        with suppress(OSError):
            while (data := source.recv(2**16)) and most > 0:
                self.sent.append(data)
                interim = data.startswith(b"HTTP/1.1 100")
                target.sendall(data if interim else data[:most])
                most -= 0 if interim else len(data)
                if most <= 0:
                    break
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relay(s3_server, monkeypatch):
    relay = Relay()
    system = PatientS3(endpoint_url=relay.url)
    monkeypatch.setattr(storage, "filesystem", lambda url: (system, url.removeprefix("s3://")))
    yield relay
    relay.listener.close()


def test_files_are_written_listed_copied_and_removed(folder, tmp_path):
    storage.write(f"{folder}/run/x.bin", b"one")
    storage.write(f"{folder}/run/deep/y.bin", b"three")
    storage.write(f"{folder}/run-2/z.bin", b"")
    assert storage.read(f"{folder}/run/deep/y.bin", 1, 3) == b"hr"
    assert storage.children(f"{folder}/run") == ["deep", "x.bin"]
    assert [file[:2] for file in storage.walk(f"{folder}/run")] == [
        (f"{folder}/run/deep/y.bin", 5),
        (f"{folder}/run/x.bin", 3),
    ]
    storage.copy(f"{folder}/run", str(tmp_path / "copy"))
    assert (tmp_path / "copy/deep/y.bin").read_bytes() == b"three"
    storage.remove(f"{folder}/run")
    assert storage.children(folder) == ["run-2"]
    assert storage.read_optional(f"{folder}/run/x.bin") is None
    with pytest.raises(InputError, match=r"x\.bin: no such file"):
        storage.read(f"{folder}/run/x.bin")


def test_one_of_many_writers_creates_and_one_swaps(folder):
    url = f"{folder}/lock"
    with ThreadPoolExecutor(4) as pool:
        created = list(pool.map(lambda _: storage.create(url, b"same"), range(4)))
        version = storage.read_versioned(url).version
        swapped = list(pool.map(lambda n: storage.swap(url, b"%d" % n, version), range(4)))
    assert sum(created) == sum(swapped) == 1
    assert storage.read(url) == b"%d" % swapped.index(True)
    assert storage.children(folder) == ["lock"]
    assert not storage.swap(f"{folder}/absent", b"new", version)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space")

    storage.write(str(tmp_path / "x"), b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        storage.write(str(tmp_path / "x"), b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("x", b"old")]


def test_a_mistyped_bucket_is_named_and_never_created(s3, s3_server):
    wrong = f"{s3}-typo"
    with pytest.raises(InputError, match="no bucket named"):
        storage.probe(f"{wrong}/run")
    system, path = storage.arrow_filesystem(f"{wrong}/run")
    system.create_dir(path)
    with pytest.raises(InputError):
        storage.write(f"{wrong}/run/x", b"x")
    assert not s3_server.exists(wrong)


def test_a_dead_server_is_reported_at_once():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="does not answer"):
            PatientS3(endpoint_url=f"http://127.0.0.1:{unheard.getsockname()[1]}").probe("bucket/run")


def test_a_pickled_filesystem_holds_no_key(s3):
    storage.probe(s3)
    assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in pickle.dumps(storage.arrow_filesystem(s3))


def test_a_broken_download_loses_and_doubles_nothing(s3, s3_server, relay):
    data = os.urandom(3 * 2**20)
    s3_server.pipe_file(f"{s3}/x", data)
    relay.cuts += [1, 2**19, 2**20 + 2**19]
    with storage.stream(f"{s3}/x", len(data)) as file:
        assert file.read() == data
    assert not relay.cuts


def test_a_conditional_write_whose_answer_is_lost_still_counts(s3, relay):
    relay.cuts += [1, 1, 1]
    system, path = storage.filesystem(f"{s3}/lock")
    assert system.put_if(path, b"mine", IfNoneMatch="*")
    assert not relay.cuts
    assert not system.put_if(path, b"mine", IfNoneMatch="*")


@pytest.mark.parametrize("asked", [False, True])
def test_checksum_headers_are_sent_only_if_the_user_asks(s3, relay, monkeypatch, asked):
    if asked:
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
    PatientS3(endpoint_url=relay.url, skip_instance_cache=True).pipe_file(f"{s3}/x", b"x")
    assert (b"x-amz-checksum-crc32" in b"".join(relay.sent).lower()) == asked


def test_a_server_without_conditional_writes_takes_a_claim_and_refuses_a_lock(s3, monkeypatch):
    def not_implemented(*_, **__):
        raise OSError(errno.ENOSYS, "A header you provided implies functionality that is not implemented")

    monkeypatch.setattr(PatientS3, "put_if", not_implemented)
    assert [storage.claim(f"{s3}/mark", data) for data in (b"first", b"second")] == [True, False]
    with pytest.raises(InputError, match="needs conditional writes"):
        storage.create(f"{s3}/lock", b"mine")


def test_azure_stamps_follow_the_etag_whether_or_not_it_is_quoted(monkeypatch):
    def stamp(etag):
        info = {"name": "x", "type": "file", "size": 1, "etag": etag}
        monkeypatch.setattr(type(storage.filesystem("memory://x")[0]), "info", lambda *_: info)
        return storage.stat("memory://x").stamp

    assert stamp('"0x8D1"') == stamp("0x8D1") != stamp("0x8D2")


def test_the_command_starts_without_fcntl():
    script = "import sys; sys.modules['fcntl'] = None; from cluster.cli import run; sys.exit(run(['settings']))"
    assert "run.workers" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
