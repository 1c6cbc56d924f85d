import pytest
import ray

from lcm.errors import InputError
from pipelines.run_settings import RunSettings
from pipelines.training.placement import Node, Plan, inference_gpus, launchable, nodes_up, plan_cluster, plan_machine

GPU_CLUSTER = [Node(0), Node(8), Node(4, 1, count=2)]


@pytest.mark.parametrize(("workers", "threads"), [(0, 8), (2, 4), (3, 2), (10, 1)])
def test_embedded_workers_share_the_real_cores(workers, threads, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    count = workers or 1
    assert plan_machine(RunSettings(workers=workers), Node(12), 8) == Plan(count, count, 1, 0, threads)


@pytest.mark.parametrize(
    ("run", "up", "expected"),
    [
        ({}, GPU_CLUSTER, Plan(2, 1, 2, 1, 2)),
        ({"device": "cpu"}, GPU_CLUSTER, Plan(1, 1, 8, 0, 8)),
        ({"workers": 2, "min_workers": 5}, [Node(3, count=2)], Plan(2, 2, 3, 0, 3)),
        ({"workers": 3}, [Node(4, count=2)], Plan(3, 1, 2, 0, 2)),
        ({"workers": 4}, [Node(4, 4)], Plan(4, 1, 1, 1, 1)),
    ],
)
def test_cluster_workers_fit_the_nodes(run, up, expected):
    assert plan_cluster(RunSettings(**run), up, up) == expected


@pytest.mark.parametrize(
    ("run", "up", "message"),
    [
        ({"workers": 3}, GPU_CLUSTER, "at most 2 GPU workers"),
        ({"workers": 5}, [Node(2, count=2)], "at most 4 CPU workers"),
        ({}, [Node(0)], "at most 0 CPU workers"),
        ({"device": "gpu"}, [Node(2)], "no GPU"),
    ],
)
def test_what_can_never_be_placed_is_refused(run, up, message):
    with pytest.raises(InputError, match=message):
        plan_cluster(RunSettings(**run), up, up)


def test_own_machines_that_have_not_joined_yet_count():
    kinds = {"host": {"resources": {}, "max_workers": 2}}
    config = {"max_workers": 2, "head_node_type": "host", "available_node_types": kinds}
    assert launchable(config, [Node(4)]) == [Node(4), Node(4, count=2)]


def with_gpus(monkeypatch, kind):
    resources = {"CPU": 8, "GPU": 2, f"accelerator_type:{kind}": 1}
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": resources, "Labels": {"lcm-cores": "8"}}])


@pytest.mark.parametrize(("kind", "gpus"), [("M1", 0), ("M4-Pro", 0), ("M60", 2), ("H100", 2)])
def test_an_apple_chip_is_no_gpu(monkeypatch, kind, gpus):
    with_gpus(monkeypatch, kind)
    assert nodes_up() == [Node(8, gpus)]


def test_inference_heeds_the_device(monkeypatch):
    with_gpus(monkeypatch, "T4")
    assert [inference_gpus(device, images=True) for device in ("auto", "cpu", "gpu")] == [2, 0, 2]
    assert [inference_gpus(device, images=False) for device in ("auto", "cpu", "gpu")] == [0, 0, 2]
    with_gpus(monkeypatch, "M1")
    with pytest.raises(InputError, match="no GPU"):
        inference_gpus("gpu", images=True)
