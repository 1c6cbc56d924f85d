"""How much computing the cluster really has. An embedded Ray declares more CPUs than the machine has cores."""

import math
import os
from pathlib import Path

CORES_LABEL = "lcm-cores"
"""The label of an embedded Ray's node. Its value is the number of real cores."""


def machine_cores() -> int:
    """The cores that this process may use, under its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "1")
    return count if quota == "max" else min(count, math.ceil(int(quota) / int(period)))


def cores() -> int:
    """The real cores of the nodes that are up."""
    import ray

    nodes = [node for node in ray.nodes() if node["Alive"]]
    return max(1, sum(int(node["Labels"].get(CORES_LABEL, node["Resources"].get("CPU", 0))) for node in nodes))


def embedded() -> bool:
    """Whether Ray runs inside this command, on this machine alone."""
    import ray

    return any(CORES_LABEL in node["Labels"] for node in ray.nodes())
