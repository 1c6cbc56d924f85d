"""Running a job on Ray Train, and running it again from its last checkpoint when workers are lost.

Ray Train's own retries cannot tell a lost worker from a bug, so they are off, and the driver decides.
"""

import hashlib
import os
import re
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any

import ray
import torch
from ray._private.worker import get_dashboard_url
from ray.actor import ActorHandle
from ray.data._internal.cluster_autoscaler.default_autoscaling_coordinator import get_or_create_autoscaling_coordinator
from ray.train.torch import get_device
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import RayTrainError
from ray.train.v2.api.config import RunConfig, ScalingConfig
from ray.train.v2.api.exceptions import ControllerError, TrainingFailedError, WorkerGroupError
from ray.train.v2.api.result import Result
from ray.train.v2.api.train_fn_utils import get_context
from ray.train.v2.torch.torch_trainer import TorchTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lcm.data.sources import Source
from lcm.distributed import Communicator, ProcessGroup, SingleProcess
from lcm.errors import InputError
from pipelines.devices import usable
from pipelines.resources import embedded
from pipelines.training.backend import Register, Rendezvous
from pipelines.training.folder import RunFolder
from pipelines.training.job import Job
from pipelines.training.noticeboard import POST_SECONDS, Noticeboard, Poster
from pipelines.training.placement import Plan
from pipelines.training.status import Status, Watch, unwatched
from pipelines.training.worker import fit

if TYPE_CHECKING:
    from pipelines.data.prepared import Prepared

Body = Callable[[Job, Source, Communicator, torch.device, Watch], Any]


class WorkersLost(Exception):
    """Workers or their nodes went away, or never came."""


_LOSSES = (
    WorkersLost,
    RayTrainError,  # a failed health check, or a start that timed out
    ray.exceptions.RayActorError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.WorkerCrashedError,
)
_HANG_UP = re.compile("closed by (remote )?peer|reset by peer|broken pipe|socket (unexpectedly )?closed", re.IGNORECASE)
_NCCL_HANG_UP = re.compile("ncclRemoteError|remote process exit")


def launch(job: Job, data: "Prepared", plan: Plan, watch: Watch = unwatched, body: Body = fit) -> Any:
    """Run `body` on every worker. Returns what it returns on the first."""
    folder = RunFolder(job.out)
    failures, reached = 0, folder.checkpoints()
    while True:
        watch(Status("resume" if reached else "start", detail=f"from step {reached[-1]}" if reached else str(plan)))
        try:
            return _attempt(job, data, plan, watch, body)
        except (TrainingFailedError, ray.exceptions.RayActorError) as error:
            if fault := _fault(error):
                raise fault from (None if isinstance(fault, InputError) else error)
            before, reached = reached, folder.checkpoints()
            failures = 1 if reached != before else failures + 1
            if failures > job.settings.run.max_failures:
                raise WorkersLost(f"workers were lost {failures} times in a row; the same command resumes") from error
            watch(Status("recover", detail="a worker or its node was lost"))


def _fault(error: Exception) -> Exception | None:
    """The error that another attempt would only meet again, if there is one."""
    if isinstance(error, WorkerGroupError):
        causes = list(error.worker_failures.values())
    else:
        causes = [error.controller_failure if isinstance(error, ControllerError) else error]
    return next((cause for cause in causes if not isinstance(cause, _LOSSES)), None)


def _attempt(job: Job, data: "Prepared", plan: Plan, watch: Watch, body: Body) -> Any:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    board = Noticeboard.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
    with tempfile.TemporaryDirectory(prefix="lcm-train-") as scratch:
        trainer = _trainer(lambda: _work(job, data, plan, board, body), job.out, plan, board, scratch)
        result = _in_background(trainer.fit)
        try:
            _relay(result, board, watch, job.settings.run.wait_minutes)
            return result.result().return_value
        finally:
            if not result.done():
                ray.get(board.stop_controller.remote())
            ray.kill(board)


def _trainer(work: Callable[[], Any], out: str, plan: Plan, board: ActorHandle, scratch: str) -> TorchTrainer:
    alone = embedded()
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "20")
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", str(int(not alone)))
    get_or_create_autoscaling_coordinator()  # It now starts beside the controller, not after it.
    callbacks: list[Any] = [Register(board)]
    trainer = _LeanTrainer(
        work,
        torch_config=Rendezvous(backend=plan.backend, folder=scratch if alone else None),  # type: ignore[arg-type]
        scaling_config=ScalingConfig(
            num_workers=plan.workers if plan.min_workers == plan.workers else (plan.min_workers, plan.workers),
            use_gpu=plan.gpus > 0,
            resources_per_worker={"CPU": plan.cpus} | ({"GPU": plan.gpus} if plan.gpus else {}),
        ),
        # The run's folder holds all that is kept, so Ray Train's own storage is thrown away.
        run_config=RunConfig(name="run", storage_path=scratch, callbacks=callbacks),
    )
    # A killed driver's request for resources stands for three minutes, unless one of the same name replaces it.
    object.__setattr__(trainer.train_run_context, "run_id", hashlib.sha256(out.encode()).hexdigest()[:32])
    return trainer


class _LeanTrainer(TorchTrainer):
    """Without two helpers that each cost a process: we give Ray Train no data sets to split, and its cleaner of
    placement groups can only wait for a timeout where there is no dashboard."""

    def _create_default_callbacks(self) -> list[Any]:
        idle = DatasetsCallback if get_dashboard_url() else (DatasetsCallback, PlacementGroupCleanerCallback)
        return [callback for callback in super()._create_default_callbacks() if not isinstance(callback, idle)]


def _in_background(call: Callable[[], Any]) -> Future[Result]:
    """Off the main thread, `fit` also leaves Ctrl-C alone, which it would turn into exit status 0."""
    result: Future[Result] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result


def _relay(result: Future[Result], board: ActorHandle, watch: Watch, wait_minutes: float) -> None:
    began, started, ended = time.monotonic(), False, False
    while not ended:
        ended = bool(wait([result], POST_SECONDS).done)
        notices: list[Status] = ray.get(board.take.remote())
        for notice in notices:
            watch(notice)
            started = True
        if not (started or ended) and time.monotonic() - began > 60 * wait_minutes:
            raise WorkersLost(
                f"the cluster had no room for the workers within {wait_minutes:g} minutes (run.wait_minutes)"
            )


def _work(job: Job, data: "Prepared", plan: Plan, board: ActorHandle, body: Body) -> Any:
    context = get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    device = usable(get_device(), job.settings.run.device)
    torch.set_num_threads(plan.threads)
    report = Poster(board) if rank == 0 else unwatched
    met = False
    try:
        comm = ProcessGroup(device) if size > 1 else SingleProcess()
        report(Status("workers", detail=f"{_whereabouts(comm)} ({device.type})"))
        met = True
        return body(job, data.source(rank, size), comm, device, report)
    except RuntimeError as error:
        if peer_is_gone(error, met):
            raise WorkersLost(str(error)) from error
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
