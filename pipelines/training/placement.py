"""How many workers a run gets and what each one holds, decided before Ray could wait for ever on a wish."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lcm.errors import InputError
from pipelines.resources import cores, embedded
from pipelines.run_settings import Device, RunSettings

LAUNCHER_CONFIG = "~/ray_bootstrap_config.yaml"
"""Where `ray up` leaves the cluster's description on its head."""

_MOST_CPUS = 8  # More threads hardly speed up a step, and other jobs may need the rest of a large node.
_CPUS_PER_GPU = 2
_APPLE = re.compile(r"accelerator_type:(M\d(?!\d)|Apple)")  # M4-Pro is Apple's, and M60 NVIDIA's.


@dataclass(frozen=True)
class Node:
    """`count` nodes of one size."""

    cpus: int
    gpus: int = 0
    count: int = 1


@dataclass(frozen=True)
class Plan:
    workers: int
    min_workers: int
    cpus: int  # held by each worker, like `gpus`
    gpus: int
    threads: int

    @property
    def backend(self) -> str:
        return "nccl" if self.gpus else "gloo"

    def __str__(self) -> str:
        each = "a GPU" if self.gpus else f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"1 worker with {each}" if self.workers == 1 else f"{self.workers} workers with {each} each"


def plan(run: RunSettings) -> Plan:
    if embedded():
        return plan_machine(run, nodes_up()[0], cores())
    possible = nodes()
    if "RAY_CLUSTER_NAME" in os.environ and run.workers:  # KubeRay does not tell its pods how far it can scale.
        possible.append(Node(1, int(run.device == "gpu" or any(node.gpus for node in possible)), run.workers))
    return plan_cluster(run, nodes_up(), possible)


def plan_machine(run: RunSettings, node: Node, real_cores: int) -> Plan:
    """On an embedded Ray, a worker holds one logical CPU, and its threads are its share of the real cores."""
    gpus = _gpus_per_worker(run.device, [node])
    workers = run.workers or (node.gpus if gpus else 1)
    _require(workers, places([Node(node.cpus - 1, node.gpus)], 1, gpus), gpus, "this machine")
    asked = os.environ.get("OMP_NUM_THREADS", "")
    share = max(1, min(real_cores // workers, int(asked) if asked.isdecimal() else real_cores))
    return Plan(workers, workers, 1, gpus, run.threads or share)


def plan_cluster(run: RunSettings, up: Sequence[Node], possible: Sequence[Node]) -> Plan:
    """Workers get as many CPUs as the nodes that are up can give them all, or else the nodes that can be started."""
    gpus = _gpus_per_worker(run.device, possible)
    workers = run.workers or max(1, gpus * places(up, 1, 1))
    _require(workers, places(possible, 1, gpus), gpus, "this cluster")
    pools = [up, possible] if gpus else [up, [node for node in possible if not node.gpus], possible]
    pool = next(pool for pool in pools if places(pool, 1, gpus) >= workers)
    most = run.threads or (_CPUS_PER_GPU if gpus else _MOST_CPUS)
    cpus = max(cpus for cpus in range(1, most + 1) if places(pool, cpus, gpus) >= workers)
    return Plan(workers, min(run.min_workers, workers), cpus, gpus, run.threads or cpus)


def inference_gpus(device: Device, images: bool) -> int:
    """How many GPUs may apply a model."""
    pool = nodes() if device == "gpu" else nodes_up() if images else []
    return _gpus_per_worker(device, pool) * places(pool, 1, 1)


def nodes_up() -> list[Node]:
    import ray

    return [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def nodes() -> list[Node]:
    """The nodes that the cluster has, or that its launcher may start."""
    up, path = nodes_up(), Path(LAUNCHER_CONFIG).expanduser()
    config = yaml.safe_load(path.read_text()) if path.exists() and not embedded() else None
    return launchable(config, up) if config else up


def launchable(config: dict[str, Any], up: Sequence[Node]) -> list[Node]:
    """The most nodes of each type that a launcher's config allows."""
    found = []
    for name, kind in config["available_node_types"].items():
        workers = min(kind.get("max_workers", config["max_workers"]), config["max_workers"])
        count = workers + (name == config["head_node_type"])
        if "CPU" in kind.get("resources", {}):
            found.append(_node(kind["resources"], count))
        else:  # The `local` provider states no sizes, so hosts that are still to join are taken to be like the rest.
            largest = max(up, key=lambda node: (node.gpus, node.cpus))
            return [*up, Node(largest.cpus, largest.gpus, max(0, config["max_workers"] + 1 - len(up)))]
    return found


def _node(resources: dict[str, float], count: int = 1) -> Node:
    """Ray counts an Apple chip as a GPU, but only CUDA is used."""
    gpus = 0 if any(map(_APPLE.match, resources)) else int(resources.get("GPU", 0))
    return Node(int(resources.get("CPU", 0)), gpus, count)


def places(pool: Sequence[Node], cpus: int, gpus: int) -> int:
    """How many workers of this size the nodes hold."""
    return sum(node.count * min(node.cpus // cpus, node.gpus if gpus else node.cpus) for node in pool)


def _gpus_per_worker(device: Device, pool: Sequence[Node]) -> int:
    available = places(pool, 1, 1) > 0
    if device == "gpu" and not available:
        raise InputError("run.device = gpu, but Ray has no GPU and can start none")
    return int(available and device != "cpu")


def _require(workers: int, room: int, gpus: int, where: str) -> None:
    if workers > room:
        raise InputError(
            f"run.workers = {workers}, but {where} can hold at most {room} {'GPU' if gpus else 'CPU'} workers"
        )
