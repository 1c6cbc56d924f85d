"""`ray up` with the `local` provider over sshd, then every command through `ray submit` and `ray job submit`.

A launcher, a head and a worker are three hosts of `lab.py`. The head and the worker offer one CPU each, so two
training workers must span both. Beyond what the lab needs, this needs sshd, ssh and rsync.
"""

import argparse
import re
import time
from functools import partial
from typing import Any

import yaml

from benchmarks.hosts.lab import ADDRESSES, BUCKET, ROOT, Host, Lab, distance, laboratory, scores, wait_for
from benchmarks.record import Record
from cluster.session import answers
from pipelines import storage

SCENES = 10_000
WAYS = {
    "ray submit": "ray submit /tmp/cluster.yaml cluster/submit.py --",
    "ray job submit": "ray job submit --address http://127.0.0.1:8265 -- lcm",
}
QUICK = "--structure.relax_steps 20 --structure.joint_steps 20 --structure.paradigm CRL"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="measure the saved cases again")
    record = Record("hosts", fresh=parser.parse_args().fresh)
    with laboratory() as lab:
        launcher = bring_up(lab)
        launcher.run(
            f"{WAYS['ray submit']} generate --world tabletop --scenes {SCENES} --no-images --out {BUCKET}/scenes"
        )
        for way in WAYS:
            record.measure(f"{way}: train", partial(train, launcher, way))
        for way in WAYS:
            record.measure(f"{way}: exit statuses", partial(statuses, launcher, way))


def bring_up(lab: Lab) -> Host:
    launcher, head, worker = (lab.host(name) for name in ("launcher", "head", "worker"))
    launcher.run("ssh-keygen -q -t ed25519 -N '' -f /tmp/key")
    for host in (head, worker):
        host.write("home/.ssh/authorized_keys", launcher.read("key.pub"))
        host.run("ssh-keygen -q -t ed25519 -N '' -f /tmp/host_key")
        host.spawn("/usr/sbin/sshd -D -e -f /dev/null -h /tmp/host_key -o StrictModes=no", "sshd.log")
        wait_for(partial(answers, f"{host.address}:22"), "sshd")
    launcher.write("cluster.yaml", yaml.safe_dump(launcher_config()))
    launcher.run("RAY_UP_enable_autoscaler_v2=0 ray up --yes /tmp/cluster.yaml")  # v2 starts no `local` workers.
    wait_for(lambda: worker.processes("raylet/raylet"), "the autoscaler to start the worker", 120)
    launcher.spawn("ray dashboard /tmp/cluster.yaml", "tunnel.log")
    wait_for(lambda: ":8265" in launcher.run("ss -ltn"), "the tunnel to the dashboard")
    assert not head.attempts_to_leave() + worker.attempts_to_leave()
    assert not answers(f"{head.address}:8265"), "the dashboard is open to the network"
    return launcher


def launcher_config() -> dict[str, Any]:
    """Ray is started as on AWS."""
    shipped = yaml.safe_load((ROOT / "ray_cluster.yaml").read_text())
    config = {
        "cluster_name": "lab",
        "auth_mode": shipped["auth_mode"],
        "provider": {"type": "local", "head_ip": ADDRESSES["head"], "worker_ips": [ADDRESSES["worker"]]},
        "auth": {"ssh_user": "root", "ssh_private_key": "/tmp/key"},
    }
    for key in ("head_start_ray_commands", "worker_start_ray_commands"):
        *before, start = shipped[key]
        config[key] = [*before, f"{start} --num-cpus=1 --object-store-memory=500000000 --node-ip-address=$NODE_IP"]
    return config


def train(launcher: Host, way: str) -> dict[str, Any]:
    run, began = f"{BUCKET}/{way.replace(' ', '-')}/run", time.monotonic()
    log = launcher.run(f"{WAYS[way]} train --data {BUCKET}/scenes --out {run} --workers 2 --run.min_workers 2")
    hosts = re.findall(r"workers +2 on ([\d., ]+) \(", log)[-1].split(", ")
    assert len(hosts) == 2, log
    wrong = distance(run, f"{BUCKET}/scenes")
    return {
        "scenes": SCENES,
        "hosts": 2,
        "wrong_edges": wrong,
        **scores(run),
        "seconds": round(time.monotonic() - began),
    }


def statuses(launcher: Host, way: str) -> dict[str, Any]:
    """The status that reaches the launcher from each command. The last must fail."""
    out = f"{BUCKET}/{way.replace(' ', '-')}"
    data, registry = f"--data {out}/few", f"{out}/registry"
    commands = {
        "generate": f"generate --world tabletop --scenes 1000 --no-images --out {out}/few",
        "import": f"import table {BUCKET}/table.csv --out {out}/imported",
        "check": f"check --data {out}/imported",
        "tune": f"tune {data} --out {out}/sweep --trials 2 {QUICK}",
        "retrain": f"retrain {data} --out {registry} {QUICK}",
        "retrain again": f"retrain {data} --out {registry} --retrain.force true --retrain.tolerance 9 {QUICK}",
        "rollback": f"rollback {registry}",
        "infer": f"infer {registry} {data} --out {out}/graphs",
        "evaluate": f"evaluate {out}/sweep {data}",
        "report": f"report {out}/sweep",
        "train on a missing path": f"train --data {out}/missing --out {out}/never",
    }
    storage.write(f"{BUCKET}/table.csv", b"a,b\n" + b"".join(b"%d,%d\n" % (row, row % 7) for row in range(500)))
    found = {}
    for name, command in commands.items():
        found[name], log = launcher.attempt(f"{WAYS[way]} {command}")
        assert bool(found[name]) == ("missing" in name), log
    return found


if __name__ == "__main__":
    main()
