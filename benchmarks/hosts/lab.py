"""Several hosts on one Linux machine, on a network with no route out, sharing nothing but a MinIO server.

Each host has its own addresses, processes, name and /tmp, which holds its home. So `ray stop` on one cannot see any
other process, and nothing outlives the benchmark. It needs root, iproute2, util-linux and `minio` on the PATH.
"""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from cluster.session import answers
from lcm.metrics.graphs import compare_graphs
from pipelines import storage
from pipelines.training.folder import RunFolder

ROOT = Path(__file__).parents[2]
BUCKET = "s3://lab"
ADDRESSES = {"storage": "10.77.0.1", "launcher": "10.77.0.2", "head": "10.77.0.3", "worker": "10.77.0.4"}

_APART = ["unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
_BOOT = """
mount --bind "$1" /tmp && mount -t tmpfs none /dev/shm && mount -t tmpfs none /run && mkdir /run/sshd || exit
for name in passwd hosts resolv.conf; do mount --bind /tmp/etc/$name /etc/$name || exit; done
hostname "$2" && ip link set lo up && echo up || exit
while true; do sleep 3600 & wait; done
"""
# Ray finds a node's own address by asking for the route to a public DNS server. Here it asks for the route to MinIO.
_SITE = f"""
import wrapt

@wrapt.when_imported("ray._private.services")
def stay_in_the_lab(services):
    ask = services.node_ip_address_from_perspective
    services.node_ip_address_from_perspective = lambda address=None: ask(address or "{ADDRESSES["storage"]}:9000")
"""


class Host:
    def __init__(self, name: str, folder: Path, environment: dict[str, str]) -> None:
        self.name, self.address, self.folder = name, ADDRESSES[name], folder
        self.environment = environment | {"HOME": "/tmp/home", "NODE_IP": self.address, "PYTHONPATH": "/tmp/site"}
        self.write("site/sitecustomize.py", _SITE)
        self.write("etc/passwd", "root:*:0:0::/tmp/home:/bin/bash\nsshd:*:100:65534::/run/sshd:/bin/false\n")
        self.write("etc/hosts", "127.0.0.1 localhost\n" + "".join(f"{ip} {host}\n" for host, ip in ADDRESSES.items()))
        self.write("etc/resolv.conf", "")
        self.write("home/.bashrc", "".join(f"export {k}={shlex.quote(v)}\n" for k, v in self.environment.items()))
        self.write("home/.bash_profile", "source ~/.bashrc\n")
        self.write("home/ray_bootstrap_config.yaml", "{}")  # Without this file, a head probes cloud metadata addresses.
        self._boot = subprocess.Popen([*_APART, "bash", "-c", _BOOT, "boot", folder, name], stdout=subprocess.PIPE)
        assert self._boot.stdout
        assert self._boot.stdout.readline() == b"up\n", f"{name} did not boot"
        self._pid = psutil.Process(self._boot.pid).children()[0].pid
        self._link = f"to{self._pid}"
        _ip(f"link add {self._link} master lab up type veth peer name eth0 netns {self._pid}")
        self.run(f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up")

    def write(self, path: str, text: str) -> None:
        """Write /tmp/`path` of this host."""
        storage.write(str(self.folder / path), text.encode())

    def spawn(self, command: str, log: str) -> subprocess.Popen[bytes]:
        """Start a shell command in the repository's root. Its output is added to /tmp/`log`."""
        enter = ["nsenter", f"--target={self._pid}", "--net", "--mount", "--uts", "--pid"]
        with (self.folder / log).open("ab") as output:
            return subprocess.Popen(
                [*enter, "bash", "-c", f"cd {shlex.quote(str(ROOT))} && {command}"],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def attempt(self, command: str, timeout: float = 900) -> tuple[int, str]:
        log = f"command-{secrets.token_hex(4)}.log"
        return self.spawn(command, log).wait(timeout), self.read(log)

    def run(self, command: str) -> str:
        status, output = self.attempt(command)
        assert status == 0, f"{self.name}: {command}\n{output}"
        assert not self.attempts_to_leave(), f"{self.name} tried to reach an outside address, by the end of: {command}"
        return output

    def read(self, path: str) -> str:
        return (self.folder / path).read_text(errors="replace")

    def processes(self, words: str) -> list[psutil.Process]:
        """The processes of this host whose command line holds `words`."""
        home = os.readlink(f"/proc/{self._pid}/ns/pid")
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if words in " ".join(process.info["cmdline"] or ()) and os.readlink(f"/proc/{process.pid}/ns/pid") == home
        ]

    def attempts_to_leave(self) -> int:
        """How often this host has asked for a route beyond the lab."""
        names, values = (line.split() for line in Path(f"/proc/{self._pid}/net/snmp").read_text().splitlines()[:2])
        return int(values[names.index("OutNoRoutes")])

    def vanish(self) -> None:
        """Go as a reclaimed machine does: the cable first, so that no peer is told."""
        _ip(f"link delete {self._link}")
        self._boot.kill()
        self._boot.wait()


class Lab:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "LANG": "C.UTF-8",
            "AWS_ENDPOINT_URL": f"http://{ADDRESSES['storage']}:9000",
            "AWS_ACCESS_KEY_ID": "lab",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_worker_niceness": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        self._minio = shutil.which("minio") or sys.exit("minio is not on the PATH")
        os.environ.clear()
        os.environ.update(self.environment, HOME=str(folder))
        for command in ("link set lo up", "link add lab address 02:00:00:00:00:01 up type bridge"):
            _ip(command)
        _ip(f"address add {ADDRESSES['storage']}/24 dev lab")
        (folder / "storage" / storage.name(BUCKET)).mkdir(parents=True)
        self.start_storage()

    def host(self, name: str, **variables: str) -> Host:
        return Host(name, Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder)), self.environment | variables)

    def start_storage(self) -> None:
        keys = {"MINIO_ROOT_USER": "lab", "MINIO_ROOT_PASSWORD": self.environment["AWS_SECRET_ACCESS_KEY"]}
        self._storage = subprocess.Popen(
            [self._minio, "server", "--quiet", "--address", f"{ADDRESSES['storage']}:9000", self.folder / "storage"],
            env=os.environ | keys | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(lambda: answers(f"{ADDRESSES['storage']}:9000"), "MinIO")

    def stop_storage(self) -> None:
        self._storage.kill()
        self._storage.wait()


@contextmanager
def laboratory() -> Iterator[Lab]:
    """The program starts again here, in namespaces of its own. After a failure the hosts' folders are kept."""
    if os.getpid() != 1:
        os.execvp("unshare", [*_APART, sys.executable, *sys.orig_argv[1:]])
    folder = Path(tempfile.mkdtemp(prefix="lcm-lab-"))
    print(f"The hosts' disks are in {folder}", flush=True)
    yield Lab(folder)
    shutil.rmtree(folder, ignore_errors=True)


def wait_for(condition: Callable[[], Any], what: str, seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)


def distance(run: str, reference: str) -> int:
    """The edges by which the graphs in two folders differ."""
    graphs = (RunFolder(folder).graph() for folder in (run, reference))
    return compare_graphs(*graphs).shd()


def scores(run: str) -> dict[str, float]:
    metrics = json.loads(storage.read(f"{run}/metrics.json"))
    return {name: round(metrics[name], 4) for name in ("shd", "f1_per_scene", "nll")}


def _ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)
