import io
import json
import os
import socket
import tarfile

import numpy as np
import pytest

from cluster.session import find_cluster
from lcm.errors import InputError
from pipelines import storage

QUICK = ("--structure.relax_steps", 60, "--structure.joint_steps", 10, "--structure.paradigm", "CRL")
RUN_FILES = {"config.yaml", "run.json", "metrics.jsonl", "metrics.json", "graph.json", "graph.graphml", "graph.png"}
RUN_FILES |= {"model.safetensors", "report.html", "checkpoints", "tensorboard"}


def orchard(first, count, truth=False):
    """A plain tar of trees, in which rain drives height and height drives the crop. Its truth, if any, is a lie."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for number in range(first, first + count):
            chance = np.random.default_rng(number)
            rain, trees = chance.uniform(300, 900), []
            for _ in range(chance.integers(1, 4)):
                height = rain / 200 + chance.uniform(-1, 1)
                crop = 40 * np.sin(height) + chance.uniform(0, 15)
                attributes = {"crop (kg)": crop, "Höhe": height, "tilt": chance.laplace()}
                trees.append({"label": str(chance.choice(["apple", "pear"])), "attributes": attributes})
            members = {"json": {"objects": trees, "scene": {"rain mm": rain}}}
            if truth:
                lies = [{"label": "oak", "attributes": dict.fromkeys(attributes, chance.normal())} for _ in trees]
                members["truth.json"] = {"objects": lies, "scene": {"rain mm": 0}, "relations": []}
            for ending, content in members.items():
                data = json.dumps(content).encode()
                member = tarfile.TarInfo(f"plot{number}.{ending}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def read_json(url):
    return json.loads(storage.read(url))


def test_two_workers_learn_a_strangers_graph_with_data_and_run_on_s3(lcm, s3):
    for number in range(2):
        storage.write(f"{s3}/plots/part{number}.tar", orchard(500 * number, 500))
    command = ("train", "--data", f"{s3}/plots", "--out", f"{s3}/run", "--workers", 2, *QUICK)
    status, out, err = lcm(*command)
    assert status == 0, err
    assert "2 on 127.0.0.1" in err
    assert "Höhe -> crop (kg)" in out
    edges = {(edge["scope"], edge["cause"], edge["effect"]) for edge in read_json(f"{s3}/run/graph.json")["edges"]}
    assert edges == {("scene", "rain mm", "Höhe"), ("object", "Höhe", "crop (kg)")}
    assert set(storage.children(f"{s3}/run")) >= RUN_FILES
    files = storage.walk(f"{s3}/run")
    assert not any(os.environ["AWS_SECRET_ACCESS_KEY"].encode() in storage.read(file.url) for file in files)

    again, changed = lcm(*command), lcm(*command, "--seed", 1)
    assert (again.status, changed.status) == (0, 2)
    assert "already finished" in again.out
    assert "seed was 0 and is now 1" in changed.err
    assert storage.walk(f"{s3}/run") == files

    assert json.loads(lcm("evaluate", f"{s3}/run", "--data", f"{s3}/plots", "--json").out)["scenes"] == 1000
    assert "1,000" in lcm("infer", f"{s3}/run", "--data", f"{s3}/plots", "--out", f"{s3}/graphs").out
    assert lcm("report", f"{s3}/run") == (0, f"{s3}/run/report.html\n", "")


@pytest.mark.usefixtures("training_in_this_process")
def test_deleting_the_truth_changes_nothing(lcm, tmp_path):
    lie = {"attributes": ["Höhe", "tilt"], "edges": [{"cause": "tilt", "effect": "Höhe", "scope": "object"}]}
    storage.write(f"{tmp_path}/with/graph.json", json.dumps(lie).encode())
    for name in ("with", "without"):
        storage.write(f"{tmp_path}/{name}/plots.tar", orchard(0, 400, truth=name == "with"))
        status, _, err = lcm("train", "--data", tmp_path / name, "--out", tmp_path / f"run-{name}", *QUICK)
        assert status == 0, err
    graph = read_json(f"{tmp_path}/run-with/graph.json")
    assert graph["edges"]
    assert graph == read_json(f"{tmp_path}/run-without/graph.json")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --data {tmp}/missing --out {tmp}/run", "missing: no such"),
        ("train --data {s3}x/plots --out {tmp}/run", "no bucket"),
        ("train --data {tmp}/plots.tar --out {s3}x/run", "no bucket"),
        ("train --data {tmp}/plots.tar --out {tmp}", "is not a run"),
        ("train --data {tmp}/plots.tar --out {tmp}/run --workers 9999", "can hold at most"),
        ("train --data {tmp}/plots.tar --out {tmp}/run --supervision labels", "image"),
        ("demo --out {tmp}", "is not a run"),
        ("generate --world tabeltop --scenes 5 --out {tmp}/run", "tabletop"),
        ("import table {tmp}/missing.csv --out {tmp}/run", "missing.csv"),
        ("infer {tmp}/run --data {tmp}/plots.tar --out {tmp}/graphs", "no such run"),
    ],
)
def test_bad_input_gets_a_short_error_and_writes_nothing(lcm, s3, s3_server, tmp_path, words, message):
    (tmp_path / "plots.tar").write_bytes(orchard(0, 3))
    status, out, err = lcm(*words.format(tmp=tmp_path, s3=s3).split())
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]
    assert "Traceback" not in err
    assert os.listdir(tmp_path) == ["plots.tar"]
    assert not s3_server.exists(f"{s3}x")


@pytest.mark.usefixtures("training_in_this_process")
def test_bad_input_that_only_a_worker_can_see_is_reported_alike(lcm, tmp_path):
    (tmp_path / "plots.tar").write_bytes(orchard(0, 3))
    status, _, err = lcm("train", "--data", tmp_path / "plots.tar", "--out", tmp_path / "run")
    assert status == 2
    assert "Traceback" not in err


def test_a_cluster_is_joined_only_if_it_answers(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    with socket.socket() as head:
        head.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{head.getsockname()[1]}"
        storage.write(f"{tmp_path}/ray/ray_current_cluster", address.encode())
        assert find_cluster(None) is None
        for named in (address, "auto"):
            with pytest.raises(InputError, match="no Ray cluster"):
                find_cluster(named)
        head.listen()
        assert find_cluster(None) == find_cluster("auto") == find_cluster(address) == address
        assert find_cluster("local") is None
