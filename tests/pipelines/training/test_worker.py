import errno
import os
import struct
from functools import partial
from pathlib import Path

import pytest
from tensorboardX.proto.event_pb2 import Event

from lcm.errors import InputError
from pipelines import storage
from pipelines.settings import override
from pipelines.training.folder import RunFolder
from pipelines.training.job import Job
from pipelines.training.worker import fit


def claimed(path, settings, data):
    folder = RunFolder(str(path))
    settings = override(settings, {"run.checkpoint_seconds": 0.02})
    return folder, Job(settings, data.schema, folder.url, owner=folder.claim(settings, data).owner)


def losses(folder):
    return [(row["step"], row["loss"]) for row in folder.curves() if "loss" in row]


def plotted_losses(folder):
    found = []
    for path in sorted(Path(folder.path("tensorboard")).iterdir()):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            found += [(event.step, value.simple_value) for value in event.summary.value if value.tag.endswith("/loss")]
    return found


def interrupt(stage, stage_step, status):
    if status.task == stage and status.done >= stage_step:
        raise KeyboardInterrupt


def test_a_run_that_is_cut_in_every_stage_ends_as_one_that_is_not(tmp_path, quick, small):
    whole, job = claimed(tmp_path / "whole", quick, small)
    fit(job, small.source())
    cut, job = claimed(tmp_path / "cut", quick, small)
    for stage, stage_step in (("relax", 22), ("search", 1), ("joint", 22)):
        with pytest.raises(KeyboardInterrupt):
            fit(job, small.source(), report=partial(interrupt, stage, stage_step))
        assert cut.checkpoints()
        assert not cut.trained
    saved = cut.checkpoints()[-1]
    rest = []
    fit(job, small.source(), report=rest.append)
    assert saved + len(rest) == whole.record().steps

    assert storage.read(cut.path("graph.json")) == storage.read(whole.path("graph.json"))
    assert cut.record().validation == whole.record().validation
    assert losses(cut) == losses(whole) != []
    assert plotted_losses(cut) == [(step, pytest.approx(loss)) for step, loss in losses(whole)]
    assert cut.checkpoints() == [whole.record().steps]


def test_workers_stop_when_another_command_takes_the_run_over(tmp_path, quick, small):
    folder, job = claimed(tmp_path, quick, small)
    folder.claim(quick, small)
    with pytest.raises(InputError, match="taken this run over"):
        fit(job, small.source())
    assert not folder.checkpoints()
    assert not folder.trained


def test_a_folder_that_a_node_cannot_see_is_named(tmp_path, quick, small):
    with pytest.raises(InputError, match="shared disk"):
        fit(Job(quick, small.schema, str(tmp_path / "elsewhere")), small.source())


def test_damage_is_named_and_its_remedy_works(tmp_path, quick, small):
    folder, job = claimed(tmp_path, quick, small)
    fit(job, small.source())
    folder.finish()
    model, checkpoint = tmp_path / "model.safetensors", Path(folder.checkpoint(*folder.checkpoints()))
    whole, snapshot = model.read_bytes(), checkpoint.read_bytes()
    model.write_bytes(whole[:-64] + b"x" * 64)
    with pytest.raises(InputError, match=rf"^{model}: .*damaged.*delete it"):
        folder.check(quick)
    model.unlink()
    folder, job = claimed(tmp_path, quick, small)
    assert not folder.finished
    checkpoint.write_bytes(snapshot[:-64] + b"x" * 64)
    with pytest.raises(InputError, match=rf"^{checkpoint}: .*damaged.*starts again"):
        fit(job, small.source())
    checkpoint.write_bytes(snapshot)
    fit(job, small.source())
    assert model.read_bytes() == whole


def test_a_full_disk_names_the_file(tmp_path, quick, small, monkeypatch):
    def fill(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    _, job = claimed(tmp_path, quick, small)
    monkeypatch.setattr(os, "fsync", fill)
    with pytest.raises(OSError, match=rf"^{tmp_path}/metrics.jsonl: No space left"):
        fit(job, small.source())
