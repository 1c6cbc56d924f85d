"""What runs in Ray Train's controller. It does not import torch, which would delay the start of every run."""

import os
import secrets
import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray
from ray.train import UserCallback
from ray.train.backend import Backend, BackendConfig
from ray.util.queue import Queue

from pipelines.ray_internals import train_errors
from pipelines.training.status import Status

LOST = "lost"
"""The controller's notice that a group of workers is gone. It may come more than once."""

_PATIENCE = timedelta(minutes=30)  # of a collective; a dead peer is noticed much sooner, by Ray


class WorkersLost(Exception):
    """Workers or their nodes went away, or never came."""


_LOSSES = (WorkersLost, ray.exceptions.RayActorError, ray.exceptions.ObjectLostError, ray.exceptions.WorkerCrashedError)


@dataclass
class Rendezvous(BackendConfig):
    """How the workers form torch's process group. It takes the place of `TorchConfig`."""

    backend: str
    folder: str | None
    """On one machine, workers meet in a file here: torch's TCP store would listen on all addresses, open to anyone."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Backend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size, folder = len(worker_group), backend_config.folder
        if size > 1:
            store = f"file://{folder}/{secrets.token_hex(8)}" if folder else worker_group.execute_single(0, _tcp_store)
            join = worker_group.execute_single_async
            ray.get([join(rank, _join, backend_config.backend, store, rank, size) for rank in range(size)])


@dataclass
class Relay(UserCallback):
    """Passes the first worker's reports, and losses of workers, on to the driver."""

    notices: Queue

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        self.notices.put(Status(**metrics[0]))

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        """`FailureConfig` retries any error of a worker, and none of the controller. So a bug is raised again here."""
        errors = list(worker_exceptions.values())
        if not any(isinstance(error, train_errors()) for error in errors):  # A death explains its peers' errors.
            for error in errors:
                if not isinstance(error, _LOSSES):
                    raise error
        self.notices.put(Status(LOST, detail=str(errors[0])))


def _tcp_store() -> str:
    address = ray.util.get_node_ip_address()
    family, host = (socket.AF_INET6, f"[{address}]") if ":" in address else (socket.AF_INET, address)
    with socket.create_server((address, 0), family=family) as probe:
        return f"tcp://{host}:{probe.getsockname()[1]}"


def _join(backend: str, store: str, rank: int, size: int) -> None:
    import torch.distributed

    # Left alone, gloo offers its peers the address of the host's name, which on many systems is a loopback address.
    address = ray.util.get_node_ip_address()
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    backend = backend if torch.cuda.is_available() else "gloo"
    torch.distributed.init_process_group(backend, store, timeout=_PATIENCE, rank=rank, world_size=size)
