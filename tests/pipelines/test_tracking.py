"""Against a local MLflow store. W&B's offline mode, and that neither contacts anything, are in test_offline.py."""

import json
import sys

import pytest

from lcm.errors import InputError
from pipelines.settings import Settings, override
from pipelines.trackers import Mlflow
from pipelines.tracking import tracked

MLFLOW = override(Settings(), {"track.mlflow": True})


def write_curves(folder, steps):
    rows = [{"stage": "relax", "step": step, "loss": step / 2} for step in steps]
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def test_a_run_that_resumes_goes_on_in_its_entry(tmp_path, mlflow_store, tracked_runs):
    write_curves(tmp_path, [10, 20])
    with pytest.raises(KeyboardInterrupt), tracked(MLFLOW, str(tmp_path), "a", "resumed"):
        raise KeyboardInterrupt
    first = tracked_runs("resumed")["a"].info
    with tracked(MLFLOW, str(tmp_path), "a", "resumed"):
        write_curves(tmp_path, [10, 20, 30])
        (tmp_path / "metrics.json").write_text('{"format": 1, "correlation/crop (kg)": 0.5}')
    with tracked(MLFLOW, str(tmp_path), "a", "resumed", again=False) as metrics:
        metrics["late"] = 1
    run = tracked_runs("resumed")["a"]
    assert (first.status, run.info.status, run.info.run_id) == ("FAILED", "FINISHED", first.run_id)
    history = mlflow_store.get_metric_history(first.run_id, "relax/loss")
    assert [(point.step, point.value) for point in history] == [(10, 5), (20, 10), (30, 15)]
    assert run.data.metrics == {"relax/loss": 15, "correlation/crop _kg_": 0.5}


def test_a_tracker_that_fails_later_is_dropped_without_its_address(tmp_path, mlflow_store, monkeypatch, capsys):
    def fail(*_):
        raise ConnectionError("https://me:password@tracker")

    write_curves(tmp_path, [10])
    monkeypatch.setattr(Mlflow, "log", fail)
    with tracked(MLFLOW, str(tmp_path), "a", "dropped"):
        pass
    assert capsys.readouterr().err == "lcm: track.mlflow: ConnectionError; no more of this run is logged\n"


def test_a_wrong_address_and_a_missing_package_are_bad_input(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://me:password@127.0.0.1")
    with pytest.raises(InputError, match="MLFLOW_TRACKING_URI") as refusal, tracked(MLFLOW, str(tmp_path), "a", "a"):
        pass
    assert "password" not in str(refusal.value)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match=r"lcm-train\[mlflow]"), tracked(MLFLOW, str(tmp_path), "a", "a"):
        pass
