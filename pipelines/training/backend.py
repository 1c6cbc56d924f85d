"""How Ray Train's workers find each other."""

import os
import secrets
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.train.torch import TorchConfig
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend


@dataclass
class Rendezvous(TorchConfig):
    folder: str | None = None
    """On one machine, workers meet in a file here: torch's TCP store would listen on all addresses, open to anyone."""

    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        if size == 1:
            return
        if backend_config.folder is None:
            worker_group.execute(_use_the_interface_of_ray)
            super().on_start(worker_group, backend_config)
            return
        store = f"file://{backend_config.folder}/store-{secrets.token_hex(8)}"
        joining = [
            worker_group.execute_single_async(
                rank, _setup_torch_process_group, backend_config.backend, rank, size, store, backend_config.timeout_s
            )
            for rank in range(size)
        ]
        ray.get(joining)


def _use_the_interface_of_ray() -> None:
    """Left alone, gloo offers its peers the address of the host name, which on many systems is a loopback address."""
    address = ray.util.get_node_ip_address()
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
