import os
import signal
import time
import traceback

import pytest
import torch

from pipelines.settings import override
from pipelines.training.job import Job
from pipelines.training.launch import WorkersLost, launch, peer_is_gone
from pipelines.training.placement import Plan

TWO = Plan(workers=2, min_workers=2, cpus=1, gpus=0, threads=1)


def test_a_killed_worker_is_replaced(tmp_path, quick, small):
    def body(job, source, comm, device, report):
        if comm.rank == 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return comm.gather(torch.tensor([sum(map(len, source.scan("train", 64)))])).tolist()

    seen = []
    shares = launch(Job(quick, small.schema, str(tmp_path)), small, TWO, seen.append, body)
    assert sum(shares) == small.counts["train"]
    assert abs(shares[0] - shares[1]) <= 1
    assert [status.task for status in seen].count("recover") == 1


def test_a_peer_that_hangs_up_while_gradients_travel_counts_as_lost(tmp_path, quick, small):
    """The peer stays alive, so the news comes from the collective and not from Ray."""

    def body(job, source, comm, device, report):
        if comm.rank == 1:
            torch.distributed.destroy_process_group()
            time.sleep(60)
        comm.sum_during(torch.ones(1), lambda: None)

    with pytest.raises(WorkersLost):
        launch(Job(override(quick, {"run.max_failures": 0}), small.schema, str(tmp_path)), small, TWO, body=body)


def test_a_bug_on_one_worker_is_not_retried(tmp_path, quick, small):
    def body(job, source, comm, device, report):
        if comm.rank == 1:
            with (tmp_path / "attempts").open("a") as attempts:
                attempts.write("x")
            torch.zeros(2) @ torch.zeros(3)
        comm.sum(torch.ones(1))

    with pytest.raises(RuntimeError, match="inconsistent tensor size") as failure:
        launch(Job(quick, small.schema, str(tmp_path)), small, TWO, body=body)
    assert (tmp_path / "attempts").read_text() == "x"
    assert ", in body" in "".join(traceback.format_exception(failure.value))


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
