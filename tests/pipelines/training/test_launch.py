import json
import os
import signal
import time
import traceback

import pytest
import torch

from pipelines import storage
from pipelines.settings import override
from pipelines.training.backend import LOST, WorkersLost
from pipelines.training.folder import RunFolder
from pipelines.training.job import Job
from pipelines.training.launch import Attempts, launch, peer_is_gone
from pipelines.training.placement import Plan
from pipelines.training.status import Status

TWO = Plan(workers=2, min_workers=2, cpus=1, gpus=0, threads=1)


def test_lost_workers_are_replaced_and_a_bug_ends_the_run(tmp_path, quick, small):
    """The second worker is killed. The next hangs up but stays alive, so Ray has no news. The third has a bug."""

    def body(job, source, comm, device, report):
        shares = comm.gather(torch.tensor([sum(map(len, source.scan("train", 64)))])).tolist()
        if comm.rank == 1:
            attempt = len(list(tmp_path.glob("attempt*")))
            (tmp_path / f"attempt{attempt}").write_text(json.dumps(shares))
            if attempt == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            if attempt == 1:
                torch.distributed.destroy_process_group()
                time.sleep(60)
            torch.zeros(2) @ torch.zeros(3)
        comm.sum_during(torch.ones(1), lambda: None)

    seen = []
    with pytest.raises(RuntimeError, match="inconsistent tensor size") as failure:
        launch(Job(quick, small.schema, str(tmp_path)), small, TWO, seen.append, body)
    assert ", in body" in "".join(traceback.format_exception(failure.value))
    assert [status.task for status in seen].count("recover") == 2
    attempts = [json.loads(path.read_text()) for path in tmp_path.glob("attempt*")]
    half = small.counts["train"] // 2
    assert attempts == [[small.counts["train"] - half, half]] * 3


def test_only_losses_with_no_checkpoint_between_them_add_up(tmp_path, quick, small):
    seen, loss = [], [Status("workers"), Status(LOST, detail="node gone"), Status(LOST)]
    follow = Attempts(Job(override(quick, {"run.max_failures": 1}), small.schema, str(tmp_path)), TWO, seen.append)
    follow(loss)
    storage.write(RunFolder(str(tmp_path)).checkpoint(7), b"")
    follow(loss)
    assert seen[-1] == Status("resume", detail="from step 7")
    with pytest.raises(WorkersLost, match=r"2 times in a row \(node gone\)"):
        follow(loss)


def test_workers_that_never_come_are_not_awaited_for_ever(tmp_path, quick, small):
    job = Job(override(quick, {"run.wait_minutes": 0.02}), small.schema, str(tmp_path))
    with pytest.raises(WorkersLost, match="no room"):
        launch(job, small, Plan(workers=1, min_workers=1, cpus=10_000, gpus=0, threads=1))


@pytest.mark.parametrize(
    ("text", "met", "gone"),
    [
        ("[gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.2]:4021", False, True),
        ("NCCL error: ncclRemoteError: A call failed possibly due to a network error", True, True),
        ("NCCL error: ncclRemoteError: socketStartConnect: Connection refused", False, False),
        ("NCCL error: ncclSystemError: Error while creating shared memory segment /dev/shm/nccl-x", True, False),
        ("NCCL error: ncclInternalError: Bootstrap : no socket interface found", False, False),
    ],
)
def test_of_the_errors_of_a_collective_only_a_hang_up_is_a_loss(text, met, gone):
    def sum_during():
        raise torch.distributed.DistBackendError(text)

    with pytest.raises(RuntimeError) as failure:
        sum_during()
    assert peer_is_gone(failure.value, met) == gone
