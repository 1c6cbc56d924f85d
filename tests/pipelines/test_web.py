import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lcm.errors import InputError
from pipelines import storage
from pipelines.data.decoding import Piece, Reading, read_piece
from pipelines.data.prepared import prepare
from pipelines.data.settings import DataSettings
from pipelines.settings import Settings
from pipelines.shards.listing import list_shards, settled_shards
from pipelines.training.folder import RunFolder


class Terse(SimpleHTTPRequestHandler):
    """Tells neither a file's size nor its time."""

    def send_header(self, name, value):
        if name not in ("Content-Length", "Last-Modified"):
            super().send_header(name, value)


@pytest.fixture(params=[SimpleHTTPRequestHandler, Terse])
def site(request, handmade, tmp_path):
    """Neither server heeds ranges."""
    for number, name in enumerate(["a 0.tar", "a-1.tar", "more/b.tar"]):
        handmade.tar(tmp_path / "data" / name, handmade.members([number], images=False))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(request.param, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/data"
        server.shutdown()


def keys(pattern):
    pieces = [Piece(shard, 0) for shard in list_shards(pattern)]
    return [key for piece in pieces for chunk in read_piece(Reading(DataSettings(), None), piece) for key in chunk.keys]


def test_folders_globs_and_files_of_a_web_server_are_read(site):
    assert keys(site) == keys(f"{site}/") == ["s0", "s1", "s2"]
    assert keys(f"{site}/*.tar") == ["s0", "s1"]
    assert keys(f"{site}/more/b.tar") == ["s2"]
    assert len(settled_shards(site).shards) == 3
    with pytest.raises(InputError, match="no such file"):
        list_shards(f"{site}/absent")
    with pytest.raises(InputError, match="can only be read"):
        storage.write(f"{site}/x", b"x")


def test_links_that_lead_out_of_a_folder_are_not_followed(site, tmp_path):
    links = ["../", "/", "?C=N;O=D", "#top", "/data/a-1.tar", "./more/", "/elsewhere/c.tar"]
    (tmp_path / "data/index.html").write_text("".join(f'<a href="{link}">x</a>' for link in links))
    assert keys(site) == ["s1", "s2"]


def test_a_replaced_shard_of_the_same_size_is_other_data_whatever_the_server_tells(ray_session, site, tmp_path):
    folder, path = RunFolder(str(tmp_path / "run")), tmp_path / "data/a-1.tar"
    folder.claim(Settings(), prepare(list_shards(site), DataSettings()))
    storage.write(folder.checkpoint(1), b"")
    os.utime(path, (1e9, 1e9))
    assert folder.check(Settings(), list_shards(site))
    path.write_bytes(path.read_bytes().replace(b"cube", b"cone"))
    os.utime(path, (2e9, 2e9))
    with pytest.raises(InputError, match="other contents"):
        folder.check(Settings(), list_shards(site))
