"""The real command, in a network namespace with loopback, an address that stands for the LAN, and no route out."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

APART = ["unshare", "--user", "--map-root-user", "--net"]
NETWORK = "ip link set lo up && ip link add lan up type bridge && ip address add 10.77.0.1/24 dev lan"
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}  # as /proc has them
SHORT = "--scenes 400 --perception.steps 4 --structure.relax_steps 4 --structure.joint_steps 2 --structure.paradigm CRL"


def listeners(pid):
    rows = [
        line.split() for name in ("tcp", "tcp6") for line in Path(f"/proc/{pid}/net/{name}").read_text().splitlines()
    ]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A"}


def unroutable(pid):
    """How often anything in the namespace has tried to reach an IPv4 address beyond it."""
    names, values = (line.split() for line in Path(f"/proc/{pid}/net/snmp").read_text().splitlines()[:2])
    return int(values[names.index("OutNoRoutes")])


@pytest.fixture
def namespace():
    """The process that holds it open."""
    script = f"{' '.join(APART)} sh -c '{NETWORK} && echo $$ && exec cat'"
    with subprocess.Popen(script, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not (pid := holder.stdout.readline()):
            pytest.skip("needs Linux network namespaces and iproute2")
        yield int(pid)


def test_the_tracked_demo_on_two_workers_neither_contacts_nor_listens_on_an_outside_address(namespace, tmp_path):
    (tmp_path / "home").mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": tmp_path / "home", "MPLCONFIGDIR": tmp_path / "matplotlib"}
    environment["PYTHONPATH"] = Path(__file__).parents[2]
    environment |= {"XDG_CACHE_HOME": tmp_path / "cache", "RAY_TMPDIR": tmp_path, "WANDB_MODE": "offline"}
    command = ["nsenter", f"--target={namespace}", "--user", "--net", "--preserve-credentials", sys.executable]
    command += ["-m", "cluster", "demo", "--out", tmp_path / "run", "--workers", "2", *SHORT.split()]
    command += ["--track.mlflow", "true", "--track.wandb", "true"]
    addresses = set()
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stderr=log, cwd=tmp_path) as demo,
    ):
        while demo.poll() is None:
            addresses |= listeners(namespace)
            time.sleep(0.05)
    log = (tmp_path / "log").read_text()
    assert demo.returncode == 0, log
    assert set() < addresses <= LOOPBACK
    assert unroutable(namespace) == 0
    assert listeners(namespace) == set()
    assert not list((tmp_path / "home").iterdir())
    assert "fg_ari" in json.loads((tmp_path / "run/metrics.json").read_text())
    (offline,) = (tmp_path / "wandb").glob("offline-run-*")
    for files in (offline / "files", next((tmp_path / "mlruns").glob("*/*/artifacts"))):
        assert (files / "graph.png").read_bytes() == (tmp_path / "run/graph.png").read_bytes()
    logged = next(offline.glob("*.wandb")).read_bytes()
    assert all(word in logged for word in (b"objective.gamma", b"perceive/loss", b"fg_ari", b"graph.json"))
    assert b"--track.wandb" not in logged
    tasks = {"generate", "read", "start", "workers", "perceive", "relax", "search", "joint", "score"}
    assert {line.split()[1] for line in log.splitlines()} <= tasks, "Ray's own logs must not reach the user"


def test_a_killed_command_leaves_no_process_and_no_folder():
    script = "from cluster.session import connect\nwith connect('local'):\n    input('ready\\n')"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as command:
        assert command.stdout.readline() == b"ready\n"
        left = psutil.Process(command.pid).children(recursive=True)
        (reaper,) = (each for each in left if "reaper.py" in " ".join(each.cmdline()))
        folder, *agents = reaper.cmdline()[3:]
        assert Path(folder).is_dir()
        command.kill()
    assert len(agents) >= 2
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(left, 30)[1])
    assert not Path(folder).exists()
