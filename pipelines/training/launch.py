"""Running a job on Ray Train, which replaces lost workers. They go on from the last checkpoint in the run's folder."""

import hashlib
import os
import re
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import replace
from typing import Any

import ray.train
import torch
from ray.actor import ActorHandle
from ray.train import ControllerError, DataConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, get_device
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lcm.data.sources import Source
from lcm.distributed import Communicator, ProcessGroup, SingleProcess
from pipelines.background import in_background
from pipelines.data.prepared import Prepared
from pipelines.devices import usable
from pipelines.ray_internals import abort, adapt_trainer, controller_callback
from pipelines.resources import embedded
from pipelines.training.backend import LOST, Relay, Rendezvous, WorkersLost
from pipelines.training.folder import RunFolder
from pipelines.training.job import Job
from pipelines.training.placement import Plan
from pipelines.training.status import Status, Watch, unwatched
from pipelines.training.worker import fit

Body = Callable[[Job, Source, Communicator, torch.device, Watch], Any]

_REPORT_SECONDS = 1.0
_HANG_UP = re.compile("closed by (remote )?peer|reset by peer|broken pipe|socket (unexpectedly )?closed", re.IGNORECASE)
_NCCL_HANG_UP = re.compile("ncclRemoteError|remote process exit")


def launch(job: Job, data: Prepared, plan: Plan, watch: Watch = unwatched, body: Body = fit) -> Any:
    """Run `body` on every worker. Returns what it returns on the first."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    notices, follow = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here}), Attempts(job, plan, watch)
    with tempfile.TemporaryDirectory(prefix="lcm-train-") as scratch:
        result = in_background(lambda: _trainer(job, data, plan, body, notices, scratch).fit())
        try:
            while not wait([result], _REPORT_SECONDS).done:
                follow(notices.get_nowait_batch(len(notices)))
            follow(notices.get_nowait_batch(len(notices)))
            return result.result().return_value  # type: ignore[attr-defined]
        except ControllerError as error:
            raise error.controller_failure from None
        finally:
            if not result.done() and follow.controller is not None:
                abort(follow.controller)
            notices.shutdown(force=True)


class Attempts:
    """Passes notices on, and gives up where `FailureConfig` cannot: it counts losses in all, and waits for ever."""

    def __init__(self, job: Job, plan: Plan, watch: Watch) -> None:
        self._folder, self._run, self._plan, self._watch = RunFolder(job.out), job.settings.run, plan, watch
        self._waiting_since: float | None = None
        self.controller: ActorHandle | None = None
        self._failures, self._reached = 0, self._folder.checkpoints()
        self._await_workers()

    def __call__(self, notices: list[Status | ActorHandle]) -> None:
        for notice in notices:
            if not isinstance(notice, Status):
                self.controller = notice
            elif notice.task != LOST:
                self._waiting_since = None
                self._watch(notice)
            elif self._waiting_since is None:
                self._recover(notice.detail)
        minutes = self._run.wait_minutes
        if self._waiting_since is not None and time.monotonic() - self._waiting_since > 60 * minutes:
            raise WorkersLost(f"the cluster had no room for the workers within {minutes:g} minutes (run.wait_minutes)")

    def _recover(self, cause: str) -> None:
        before, self._reached = self._reached, self._folder.checkpoints()
        self._failures = 1 if self._reached != before else self._failures + 1
        if self._failures > self._run.max_failures:
            cause = " ".join(cause.split())[-400:]
            raise WorkersLost(f"workers were lost {self._failures} times in a row ({cause}); the same command resumes")
        self._watch(Status("recover", detail="a worker or its node was lost"))
        self._await_workers()

    def _await_workers(self) -> None:
        self._waiting_since = time.monotonic()
        resume = Status("resume", detail=f"from step {self._reached[-1]}") if self._reached else None
        self._watch(resume or Status("start", detail=str(self._plan)))


def _trainer(job: Job, data: Prepared, plan: Plan, body: Body, notices: Queue, scratch: str) -> TorchTrainer:
    alone, resident, bare = embedded(), data.resident, replace(data, blocks=())
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.25")  # The controller takes one report each time.
    os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "20")
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", str(int(not alone)))
    # Type checkers see the first version of Ray Train under these names.
    workers: Any = plan.workers if plan.min_workers == plan.workers else (plan.min_workers, plan.workers)
    callbacks: list[Any] = [Relay(notices), controller_callback(notices)]
    trainer = TorchTrainer(
        lambda: _work(job, bare, resident, plan, body),
        torch_config=Rendezvous(plan.backend, scratch if alone else None),  # type: ignore[arg-type]
        datasets={"scenes": data.dataset()} if resident else {},
        dataset_config=DataConfig(datasets_to_split=[]),  # Each worker takes its share of every batch.
        scaling_config=ScalingConfig(
            num_workers=workers,
            use_gpu=plan.gpus > 0,
            resources_per_worker={"CPU": plan.cpus} | ({"GPU": plan.gpus} if plan.gpus else {}),
        ),
        run_config=RunConfig(
            name="run",
            storage_path=scratch,  # The run's folder holds all that is kept.
            failure_config=FailureConfig(max_failures=-1),
            callbacks=callbacks,
        ),
    )
    adapt_trainer(trainer, run_id=hashlib.sha256(job.out.encode()).hexdigest()[:32])
    return trainer


class _Reporter:
    """Reports the first and last status of each task, and one a second in between.

    All workers must report together, so the first one's clock decides. It is asked only where a step waits for the host
    anyway: if it logs, or is the search's.
    """

    def __init__(self, comm: Communicator) -> None:
        self._comm, self._task, self._due = comm, "", 0.0

    def __call__(self, status: Status) -> None:
        edge = status.task != self._task or status.done == status.total > 0
        on_host = status.terms or status.task == "search"
        if edge or (on_host and self._comm.broadcast(torch.tensor(int(time.monotonic() >= self._due)))):
            # Otherwise the worker would wait until the controller has taken the report before.
            ray.train.report(vars(status), checkpoint_upload_mode=ray.train.CheckpointUploadMode.ASYNC)
            self._task, self._due = status.task, time.monotonic() + _REPORT_SECONDS


def _work(job: Job, data: Prepared, resident: bool, plan: Plan, body: Body) -> Any:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    device = usable(get_device(), job.settings.run.device)
    torch.set_num_threads(plan.threads)
    met = False
    try:
        comm = ProcessGroup(device) if size > 1 else SingleProcess()
        report = _Reporter(comm)
        report(Status("workers", detail=f"{_whereabouts(comm)} ({device.type})"))
        met = True
        if resident:
            data = replace(data, blocks=(*ray.train.get_dataset_shard("scenes").materialize().to_arrow_refs(),))
        return body(job, data.source(rank, size), comm, device, report)
    except Exception as error:
        if isinstance(error, RuntimeError) and peer_is_gone(error, met):
            raise WorkersLost(str(error)) from error
        error.add_note(f"On worker {rank}:\n{''.join(traceback.format_tb(error.__traceback__))}")
        raise


def peer_is_gone(error: RuntimeError, met: bool) -> bool:
    """A worker's peers notice that it is gone before Ray does. Only the text tells that from other errors.

    Until the workers have `met` in a first collective, NCCL says the same of a wrong interface as of a dead peer.
    """
    origin = traceback.extract_tb(error.__traceback__)[-1]
    collective = "torch/distributed/" in origin.filename or origin.name == ProcessGroup.sum_during.__name__
    return collective and bool(_HANG_UP.search(str(error)) or (met and _NCCL_HANG_UP.search(str(error))))


def _whereabouts(comm: Communicator) -> str:
    address = ray.util.get_node_ip_address().encode().ljust(64)
    addresses = comm.gather(torch.tensor([list(address)], dtype=torch.uint8)).tolist()
    return f"{comm.size} on {', '.join(sorted({bytes(codes).decode().strip() for codes in addresses}))}"
