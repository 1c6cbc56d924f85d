"""Starts a head, a CPU node and two nodes with a logical GPU each, and prints where work lands on them.

It is a program of its own because a process can be connected to one Ray only. The GPUs do not exist, so workers and
trials hold their real resources but, in place of training, tell where they are.
"""

import json
import sys
import time
from unittest.mock import DEFAULT, patch

from cluster.session import confine, connect

confine()

import ray  # noqa: E402
from ray._private.node import Node  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

from pipelines import storage  # noqa: E402
from pipelines.data.mapping import map_shards  # noqa: E402
from pipelines.data.prepared import prepare  # noqa: E402
from pipelines.settings import Settings, override  # noqa: E402
from pipelines.shards.listing import list_shards  # noqa: E402
from pipelines.shards.tar import pack  # noqa: E402
from pipelines.training.job import Job  # noqa: E402
from pipelines.training.launch import launch  # noqa: E402
from pipelines.training.placement import plan  # noqa: E402
from tune import sweep  # noqa: E402

NODES = {"head": (0, 0), "data": (2, 0), "gpu-1": (2, 1), "gpu-2": (2, 1)}


def main(folder):
    def note(kind):
        node = ray.get_runtime_context().get_node_labels()["role"]
        storage.write(f"{folder}/{kind}/{node} with {len(ray.get_gpu_ids())} GPU", b"")

    def trial(config, shared):
        note("trials")
        while len(storage.children(f"{folder}/trials")) < 2:  # Or the second could take over the actor of the first.
            time.sleep(0.1)

    records = ({"objects": [{"attributes": {"x": number % 7 / 3}}]} for number in range(300))
    storage.write(
        f"{folder}/scenes/a.tar", pack((f"{n}.json", json.dumps(each).encode()) for n, each in enumerate(records))
    )
    settings = override(Settings(), {"tune.trials": 2, "tune.early_stopping": False})
    data, placement = prepare(list_shards(f"{folder}/scenes"), settings.data), plan(settings.run)
    found = {"backend": placement.backend}
    launch(Job(settings, data.schema, folder), data, placement, body=lambda *_: note("workers"))

    def count(name, batches):
        return len(ray.get_gpu_ids()), sum(len(batch.keys) for batch in batches)

    found["inference"] = map_shards(count, data.shards, data.schema, settings.data, gpus=2).results
    with patch.multiple(sweep, run_trial=trial, Shared=lambda *_: None, ranked=DEFAULT, write_results=DEFAULT):
        sweep.sweep(settings, f"{folder}/scenes", f"{folder}/sweep")
    print(json.dumps(found | {kind: storage.children(f"{folder}/{kind}") for kind in ("workers", "trials")}))


if __name__ == "__main__":
    cluster = Cluster()
    with patch.object(Node, "start_api_server"), patch.object(Node, "start_monitor"):
        for role, (cpus, gpus) in NODES.items():
            cluster.add_node(num_cpus=cpus, num_gpus=gpus, labels={"role": role}, include_log_monitor=False)
    with connect(cluster.address):
        main(sys.argv[1])
