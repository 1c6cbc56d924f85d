"""Joining a Ray cluster, or embedding one that stays on the loopback interface."""

import logging
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

from lcm.errors import InputError
from pipelines.ray_internals import init_offline
from pipelines.resources import CORES_LABEL, machine_cores

SPARE_CPUS = 4
"""Logical CPUs beyond the cores. A worker holds its CPU while it waits for data, which needs a CPU of its own."""

_CONNECT_SECONDS = 3
_LONGEST_TEMP_PATH = 28  # Ray's Unix sockets lie below it, and their paths are limited to 103 bytes.


def find_cluster(address: str | None) -> str | None:
    """The cluster that is named, or that this machine belongs to. None means that Ray is to be embedded."""
    address = address or os.environ.get("RAY_ADDRESS")
    if address == "local":
        return None
    if address and address != "auto":
        if "://" in address:
            raise InputError(f"{address}: give the head's HOST:PORT, or send the command with `ray job submit`")
        if not answers(address):
            raise InputError(f"{address}: no Ray cluster answers at this HOST:PORT")
        return address
    temp = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    note = Path(temp, "ray", "ray_current_cluster")  # `ray start` writes it, and a crash leaves it behind.
    if os.access(note, os.R_OK) and answers(started := note.read_text().strip()):
        return started
    if address:
        raise InputError("--address auto: no Ray cluster runs on this machine")
    return None


def confine() -> None:
    """Keep an embedded Ray, and gloo, on the loopback interface. Ray reads these when it is imported."""
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_DATA_USAGE_DISABLED="1",
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
        NCCL_SOCKET_IFNAME="lo",
    )
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Or Ray would write one to the user's home.


@contextmanager
def connect(address: str | None = None, *, verbose: bool = False) -> Iterator[None]:
    """Be connected to Ray for the length of the block. A connection that already exists is left as it is."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    if not verbose:
        os.environ.setdefault("RAY_DATA_DISABLE_PROGRESS_BARS", "1")
    cluster = find_cluster(address)
    with _join(cluster, verbose) if cluster else _embed(verbose):
        yield


@contextmanager
def _join(address: str, verbose: bool) -> Iterator[None]:
    import ray

    try:
        ray.init(address, log_to_driver=verbose, logging_level=logging.INFO if verbose else logging.ERROR)
    except ray.exceptions.AuthenticationError:
        raise InputError(f"{address}: the cluster wants its token in RAY_AUTH_TOKEN or ~/.ray/auth_token") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embed(verbose: bool) -> Iterator[None]:
    confine()
    os.environ.setdefault("RAY_worker_niceness", "0")  # By default, any other program would starve the workers.
    # Nothing collects an embedded Ray's metrics, and each moment that they take stalls all the threads of a step.
    os.environ.setdefault("RAY_enable_metrics_collection", "0")
    os.environ.setdefault("REPORTER_UPDATE_INTERVAL_MS", "60000")
    import ray

    temp = tempfile.gettempdir()
    folder = tempfile.mkdtemp(prefix="lcm-", dir=temp if len(temp) <= _LONGEST_TEMP_PATH else "/tmp")
    try:
        init_offline(
            folder,
            logs=verbose,
            num_cpus=machine_cores() + SPARE_CPUS,
            num_gpus=0 if sys.platform == "darwin" or version("torch").endswith("+cpu") else None,
            labels={CORES_LABEL: str(machine_cores())},
            logging_level=logging.INFO if verbose else logging.ERROR,
        )
        with _reaper(folder, keep=verbose):
            yield
    finally:
        ray.shutdown()
        if not verbose:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _reaper(folder: str, keep: bool) -> Iterator[None]:
    """If this process is killed within the block, the embedded Ray's agents go with it, and so does its folder."""
    import psutil

    agents: list[str] = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() == "raylet" and any(folder in word for word in child.cmdline()):
                agents += [str(agent.pid) for agent in child.children()]
    command = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py")), "" if keep else folder, *agents]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def answers(address: str) -> bool:
    """Whether anything listens at HOST:PORT. Ray itself tries a dead address for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS).close()
    except OSError, ValueError:
        return False
    return True
