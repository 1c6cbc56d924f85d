"""Stored models are never read wrong: damage is found, and named with its remedy."""

import errno

import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem

import lcm
from lcm.errors import InputError
from lcm.model import Model


def test_a_changed_bit_or_a_cut_is_found(stacked_model):
    data = stacked_model.to_bytes()
    assert Model.from_bytes(data).to_bytes() == data
    random = np.random.default_rng(0)
    for place in {*range(8), data.index(b"checksum") + 20, *random.integers(256, len(data), 100).tolist(), -1}:
        spoilt = bytearray(data)
        spoilt[place] ^= 1
        for each in (data[:place], bytes(spoilt)):
            with pytest.raises(InputError, match="damaged"):
                Model.from_bytes(each)


def test_the_message_has_the_path_and_the_remedy(stacked_model, tmp_path):
    stacked_model.save(tmp_path)
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(InputError, match=rf"^{file}: .*damaged.*restore it"):
        lcm.load(tmp_path)


def test_a_full_disk_is_named_and_leaves_no_half_of_a_run(stacked_model, tmp_path, monkeypatch):
    def fill(self, path, data, write=LocalFileSystem.pipe_file):
        write(self, path, data[:100] if path.endswith("graph.json") else data)
        if path.endswith("graph.json"):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalFileSystem, "pipe_file", fill)
    with pytest.raises(OSError, match=f"No space left.*{tmp_path}"):
        stacked_model.save(tmp_path)
    assert not list(tmp_path.iterdir())
