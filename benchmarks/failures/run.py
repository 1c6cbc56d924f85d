"""Two-worker runs on two hosts, each disturbed once at a random moment, beside a run that is left alone.

Each kind of failure strikes once in every stage, at a step drawn from a seed.
The hosts are those of `benchmarks/hosts/lab.py`.
"""

import argparse
import random
import re
import secrets
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.hosts.lab import BUCKET, Host, Lab, laboratory, scores, wait_for
from benchmarks.record import Record
from lcm.graph import Graph
from lcm.metrics.graphs import compare_graphs
from pipelines.training.folder import RunFolder

SCENES = 3000
STAGES = ("search", "relax", "joint")
OUTAGE_SECONDS = 20
_START_RAY = "ray start --num-cpus=1 --object-store-memory=500000000 --node-ip-address=$NODE_IP --disable-usage-stats"


class Cluster:
    def __init__(self, lab: Lab) -> None:
        self.lab, self._token = lab, secrets.token_hex(32)
        self.head = lab.host("head", RAY_AUTH_TOKEN=self._token)
        self.head.run(f"{_START_RAY} --head --include-dashboard=false")
        self.worker: Host | None = None

    def mend(self) -> None:
        if self.worker is None:
            self.worker = self.lab.host("worker", RAY_AUTH_TOKEN=self._token)
            self.worker.run(f"{_START_RAY} --address={self.head.address}:6379")

    def kill_worker(self, chance: random.Random) -> None:
        assert self.worker
        chance.choice([self.head, self.worker]).processes("ray::RayTrainWorker")[0].kill()

    def kill_node(self, chance: random.Random) -> None:
        """It stays away, so the run must end on the one node that is left."""
        assert self.worker
        self.worker.vanish()
        self.worker = None

    def kill_driver(self, chance: random.Random) -> None:
        self.head.processes("bin/lcm train")[0].kill()

    def stop_storage(self, chance: random.Random) -> None:
        self.lab.stop_storage()
        time.sleep(OUTAGE_SECONDS)
        self.lab.start_storage()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="measure the saved cases again")
    parser.add_argument("--seed", type=int, default=0, help="draws the moments")
    arguments = parser.parse_args()
    record = Record("failures", fresh=arguments.fresh)
    with laboratory() as lab:
        cluster = Cluster(lab)
        cluster.head.run(f"lcm generate --world tabletop --scenes {SCENES} --no-images --out {BUCKET}/scenes")
        calm = record.measure("undisturbed", partial(undisturbed, cluster))
        blows = {"worker": cluster.kill_worker, "driver": cluster.kill_driver, "node": cluster.kill_node}
        cases = [(f"{victim} killed in {stage}", blow, stage) for stage in STAGES for victim, blow in blows.items()]
        for case, blow, stage in [("storage stopped in relax", cluster.stop_storage, "relax"), *cases]:
            chance = random.Random(f"{arguments.seed} {case}")
            first, last = calm["stages"][stage]
            step = chance.randint(first, (first + 2 * last) // 3)  # The rest of the stage leaves time for the blow.
            record.measure(case, partial(disturbed, cluster, case, partial(blow, chance), step, calm))


def undisturbed(cluster: Cluster) -> dict[str, Any]:
    cluster.mend()
    run, began = RunFolder(f"{BUCKET}/undisturbed"), time.monotonic()
    cluster.head.run(command(run))
    graph = _graph(run).model_dump(mode="json", exclude={"strengths": True, "edges": {"__all__": {"evidence"}}})
    steps = {stage: [row["step"] for row in run.curves() if row["stage"] == stage] for stage in STAGES}
    stages = {stage: [logged[0], logged[-1]] for stage, logged in steps.items()}
    return {"scenes": SCENES, "stages": stages, **scores(run.url), "seconds": _since(began), "graph": graph}


def disturbed(cluster: Cluster, case: str, blow: Callable[[], None], step: int, calm: dict[str, Any]) -> dict[str, Any]:
    cluster.mend()
    name, began = case.replace(" ", "-"), time.monotonic()
    run = RunFolder(f"{BUCKET}/{name}")
    driver = cluster.head.spawn(command(run), f"{name}.log")
    wait_for(lambda: max(run.checkpoints(), default=0) >= step, f"step {step}")
    assert not run.trained, f"{case}: training ended before the blow"
    blow()
    statuses = [driver.wait(900)]
    if statuses[0]:
        statuses.append(cluster.head.spawn(command(run), f"{name}.log").wait(900))
    log = cluster.head.read(f"{name}.log")
    assert run.finished, log
    steps = [row["step"] for row in run.curves()]
    return {
        "after_step": step,
        "exit_statuses": statuses,
        "workers": [int(count) for count in re.findall(r" workers +(\d+) on", log)],
        "resumed_from": [int(number) for number in re.findall(r"from step (\d+)", log)],
        "edges_changed": compare_graphs(_graph(run), Graph.model_validate(calm["graph"])).shd(),
        "curves_whole": steps == sorted(set(steps)),
        **scores(run.url),
        "seconds": _since(began),
    }


def command(run: RunFolder) -> str:
    return f"lcm train --data {BUCKET}/scenes --out {run.url} --workers 2 --run.checkpoint_seconds 0.5"


def _graph(run: RunFolder) -> Graph:
    return run.graph()


def _since(began: float) -> int:
    return round(time.monotonic() - began)


if __name__ == "__main__":
    main()
