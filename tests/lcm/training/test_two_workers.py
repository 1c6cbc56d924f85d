import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    script = Path(__file__).with_name("two_workers.py")
    workers = [subprocess.Popen([sys.executable, script, folder, *place]) for place in ("01", "02", "12")]
    try:
        assert [worker.wait(timeout=900) for worker in workers] == [0, 0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return lambda name: [torch.load(folder / f"{name}-{place}.pt") for place in ("0-1", "0-2", "1-2")]


@pytest.mark.parametrize("name", ["attributes", "pixels", "regimes"])
def test_two_workers_take_the_same_steps_as_one(results, name):
    alone, *pair = results(name)
    assert pair[0]["logs"] == pair[1]["logs"]
    for worker in pair:
        assert worker["edges"] == alone["edges"]
        torch.testing.assert_close(worker["weights"], alone["weights"], atol=1e-7, rtol=1e-7)
        for (stage, terms), (expected_stage, expected) in zip(worker["logs"], alone["logs"], strict=True):
            assert stage == expected_stage
            assert terms == pytest.approx(expected, rel=1e-7, abs=1e-9)


def test_the_compared_runs_moved_the_multipliers_found_relations_and_trained_every_term(results):
    attributes, pixels = results("attributes")[0], results("pixels")[0]
    assert attributes["logs"][-1][1]["alpha"] > 0
    assert attributes["logs"][-1][1]["rho"] > 1
    assert any(predicate for *_, predicate in attributes["edges"])
    assert {"reconstruction", "nll", "cc", "mc", "dag"} <= pixels["logs"][-1][1].keys()
