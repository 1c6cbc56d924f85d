"""Whole sweeps on Ray, of trials that take a moment each."""

import json
import shutil
from pathlib import Path

import optuna
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from optuna.storages.journal import JournalFileBackend, JournalStorage

from lcm import load
from lcm.errors import InputError
from lcm.training import Diverged
from pipelines import storage
from pipelines.data.prepared import prepare
from pipelines.generate import generate
from pipelines.settings import Settings, override
from pipelines.shards.listing import list_shards
from pipelines.training.folder import RunFolder
from pipelines.training.placement import plan
from tune import trial
from tune.ledger import Ledger, TrialRecord
from tune.space import DEFAULT_RANGES
from tune.sweep import sweep

QUICK = {"structure.relax_steps": 4, "structure.joint_steps": 3}


def settings(trials, **changes):
    return override(Settings(), QUICK | {"tune.trials": trials} | changes)


def table(out):
    return pq.read_table(pa.BufferReader(storage.read(f"{out}/trials.parquet"))).to_pylist()


def every_cpu_is_free():
    return ray.get(ray.remote(num_cpus=ray.cluster_resources()["CPU"])(lambda: True).remote(), timeout=60)


@pytest.fixture(scope="module")
def data(ray_session, tmp_path_factory):
    return generate("rare-class", 600, str(tmp_path_factory.mktemp("sweep") / "data")).url


@pytest.fixture(scope="module")
def result(data, tmp_path_factory, mlflow_store):
    return sweep(settings(3, **{"track.mlflow": True}), data, str(tmp_path_factory.mktemp("sweep") / "first"))


@pytest.fixture(scope="module")
def finished(result):
    return Path(result.url)


def test_tune_and_optuna_show_each_trials_settings_and_metrics(result, finished):
    best = min(result.trials, key=lambda trial: trial.objective)
    found = result.grid.get_best_result("objective", "min")
    assert found.config == {"trial": best.trial, **best.changes}
    assert (found.metrics["status"], found.metrics["selection"]["nll"]) == ("completed", best.objective)
    assert len(result.grid.get_dataframe()["config/objective.delta"].unique()) == 3
    study = optuna.load_study(study_name="lcm", storage=JournalStorage(JournalFileBackend(f"{finished}/optuna.log")))
    assert [trial.value for trial in study.trials] == [trial.objective for trial in result.trials]
    assert study.best_params["objective.delta"] == best.changes["objective.delta"]


def test_a_sweep_and_each_of_its_trials_are_tracked(result, tracked_runs, mlflow_store):
    runs = tracked_runs("first")
    assert runs.pop("first").data.metrics["objective"] == min(trial.objective for trial in result.trials)
    for each in result.trials:
        run = runs[f"first/{each.trial:03}"]
        assert float(run.data.params["objective.delta"]) == each.changes["objective.delta"]
        assert run.data.metrics["objective"] == each.objective
        assert {"f1_object", "relax/loss"} <= run.data.metrics.keys()
        assert [file.path for file in mlflow_store.list_artifacts(run.info.run_id)] == ["graph.json"]


def test_a_sweep_leaves_its_table_its_best_run_and_its_report(finished, data, lcm):
    rows = table(finished)
    best = min(rows, key=lambda row: row["objective"])
    assert [(row["trial"], row["status"]) for row in rows] == [(n, "completed") for n in range(3)]
    assert rows[0]["objective.gamma"] == Settings().objective.gamma
    assert "objective.beta" not in best
    assert best["objective"] == best["selection/nll"] != best["nll"]
    assert RunFolder(str(finished / "best")).settings().objective.delta == best["objective.delta"]
    assert json.loads((finished / "best/metrics.json").read_text())["f1_object"] == best["f1_object"]
    assert load(finished).graph == load(finished / f"trials/{best['trial']:03}").graph
    again = lcm("train", "--data", data, "--out", finished / "best", "--config", finished / "best.yaml")
    assert (again.status, "already finished" in again.out) == (0, True)
    page = (finished / "report.html").read_text()
    (finished / "report.html").unlink()
    assert lcm("report", finished).status == 0
    assert (finished / "report.html").read_text() == page
    assert not list(finished.rglob("*.pkl"))


def test_a_sweep_is_not_continued_as_another(finished, data):
    before = {path: path.stat().st_mtime_ns for path in finished.rglob("*")}
    assert len(sweep(settings(3), data, str(finished)).trials) == 3
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        sweep(settings(4, seed=1), data, str(finished))
    with pytest.raises(InputError, match="3 trials"):
        sweep(settings(2), data, str(finished))
    with pytest.raises(InputError, match="not a sweep"):
        sweep(settings(3), data, str(finished / "best"))
    assert {path: path.stat().st_mtime_ns for path in finished.rglob("*")} == before


def test_a_sweep_that_learnt_nothing_does_not_block_its_folder(finished, tmp_path):
    ledger = Ledger(str(tmp_path))
    ledger.save(Ledger(str(finished)).sweep())
    ledger.save(TrialRecord(trial=0, changes={}, status="failed", error="too small", bad_input=True))
    assert ledger.check(settings(3), "other data") is None
    assert ledger.trials() == []


def test_an_interrupted_sweep_on_s3_resumes_to_exactly_its_trials(data, s3):
    def interrupt(status):
        if status.task == "trials" and status.done:
            raise KeyboardInterrupt

    out, in_turn = f"{s3}/sweep", settings(3, **{"tune.concurrency": 1})
    with pytest.raises(KeyboardInterrupt):
        sweep(in_turn, data, out, interrupt)
    assert every_cpu_is_free()
    begun = Ledger(out).trials()
    storage.write(f"{out}/ray/tuner.pkl", b"not a pickle")
    trials = sweep(in_turn, data, out).trials
    assert [(row["trial"], row["status"]) for row in table(out)] == [(n, "completed") for n in range(3)]
    assert [each.changes for each in trials[: len(begun)]] == [each.changes for each in begun]
    assert len({each.changes["objective.delta"] for each in trials}) == 3
    assert all(trials[each.trial] == each for each in begun if each.settled)


def test_a_trial_of_two_workers_that_trails_is_stopped_and_gives_its_resources_back(finished, data, tmp_path):
    ledger = Ledger(str(shutil.copytree(finished, tmp_path / "out")))
    ledger.save(TrialRecord(trial=3, changes=ledger.trial(0).changes | {"structure.paradigm": "IF"}))
    earlier = set(ray.util.placement_group_table())
    sweep(settings(4, **{"run.workers": 2}), data, ledger.url)
    last = table(ledger.url)[3]
    assert (last["status"], last["objective"], last["best"], last["f1_object"]) == ("stopped", None, False, 0)
    assert "joint" not in {row["stage"] for row in RunFolder(ledger.run(3)).curves()}
    groups = ray.util.placement_group_table()
    assert 2 in {len(groups[name]["bundles"]) for name in groups.keys() - earlier}
    assert every_cpu_is_free()


@pytest.mark.usefixtures("training_in_this_process")
def test_trials_from_pixels_share_their_perception(ray_session, tmp_path):
    data = generate("tabletop", 300, str(tmp_path / "data"), annotate=0.5).url
    space = dict.fromkeys(set(DEFAULT_RANGES) - {"objective.beta"})
    changes = {"perception.steps": 4, "data.image_size": 32, "structure.paradigm": "IF", "tune.space": space}
    changes["tune.concurrency"] = 1
    first, second = sweep(settings(2, **changes), data, str(tmp_path / "out")).trials
    assert first.searched["mse"] == second.searched["mse"]
    assert first.final != second.final
    assert "perceive" not in {row["stage"] for row in RunFolder(str(tmp_path / "out/trials/001")).curves()}


@pytest.mark.parametrize(
    ("outcome", "status"),
    [({"nll": float("nan")}, "diverged"), (Diverged("loss"), "diverged"), (InputError("few"), "failed")],
)
def test_a_trial_records_how_it_ended(data, tmp_path, monkeypatch, outcome, status):
    def leg(job, shared):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(trial, "_leg", leg)
    monkeypatch.setattr(ray.tune, "report", lambda result: None)
    ledger = Ledger(str(tmp_path))
    ledger.save(TrialRecord(trial=0, changes={}))
    prepared = prepare(list_shards(data), Settings().data)
    trial.run_trial({"trial": 0}, trial.Shared(ledger, Settings(), prepared, plan(Settings().run), None))
    assert (ledger.trial(0).status, ledger.trial(0).objective) == (status, None)
