import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from cluster.arguments import parse
from cluster.cli import run
from cluster.commands import COMMANDS
from cluster.settings_page import refreshed
from pipelines.settings import FIELDS

TRAIN = ["train", "--data", "scenes", "--out", "run"]


def test_files_apply_in_turn_and_flags_last(tmp_path):
    (tmp_path / "a.yaml").write_text("seed: 1\nobjective: {beta: 2, gamma: 3, delta: 4}\n")
    (tmp_path / "b.yaml").write_text("objective.gamma: 5\nobjective.delta: 6\n")
    files = ["--config", str(tmp_path / "a.yaml"), "--config", str(tmp_path / "b.yaml")]
    _, settings = parse([*TRAIN, "--objective.delta=7e-1", *files, "--workers", "3", "--structure.forbid", "* -> x"])
    assert (settings.seed, settings.run.workers) == (1, 3)
    assert (settings.objective.beta, settings.objective.gamma, settings.objective.delta) == (2, 5, 0.7)
    assert [str(edge) for edge in settings.structure.forbid] == ["* -> x"]


def test_a_dry_run_prints_a_config_file(tmp_path, capsys):
    words = ["tune", "--data", "missing", "--out", str(tmp_path / "sweep"), "--trials", "3"]
    words += ["--tune.space.objective.beta", "{low: 1e-3, high: 1, log: true}"]
    assert run([*words, "--dry-run"]) == 0
    assert not list(tmp_path.iterdir())
    (tmp_path / "saved.yaml").write_text(printed := capsys.readouterr().out)
    assert yaml.safe_load(printed)["tune"]["space"]["objective.beta"]["low"] == 0.001
    assert parse([*TRAIN, "--config", str(tmp_path / "saved.yaml")])[1] == parse(words)[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*TRAIN, "--objective.bta", "1"], "did you mean objective.beta?"),
        ([*TRAIN, "--objective.beta", "-1"], "objective.beta = -1: should be greater than or equal to 0"),
        ([*TRAIN, "--objective.beta", "nan"], "objective.beta = 'nan'"),
        ([*TRAIN, "--objective.beta"], "--objective.beta needs a value"),
        ([*TRAIN, "--supervision", "full"], "'anchored'"),
        ([*TRAIN, "--workers", "2", "--run.workers", "3"], "give only one"),
        ([*TRAIN, "--tune.trials", "3"], "no effect on `lcm train`"),
        ([*TRAIN, "--config", "missing.yaml"], "missing.yaml: no such file"),
        ([*TRAIN, "--work", "2"], "unrecognized arguments"),
        (["train", "--data", "scenes"], "--out"),
        (["generate", "--world", "null", "--scenes", "0", "--out", "x"], "1 or more"),
        (["generate", "--world", "null", "--scenes", "9", "--annotate", "5", "--out", "x"], "from 0 to 1"),
    ],
)
def test_bad_arguments_get_one_line_and_status_2(words, message, capsys):
    assert run(words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    assert run([command, "--help"]) == 0
    assert capsys.readouterr().out.startswith(f"usage: lcm {command}")


@pytest.mark.parametrize("words", [["--help"], [*TRAIN, "--dry-run"], TRAIN])
def test_help_dry_runs_and_bad_paths_load_neither_torch_nor_ray(words, tmp_path):
    code = f"import sys; from cluster.cli import run; run({words}); print({{'torch', 'ray'}} & set(sys.modules))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path, check=True)
    assert result.stdout.splitlines()[-1] == "set()"


def test_the_settings_page_is_current():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text(encoding="utf-8")
    assert page == refreshed(page), "run `python -m cluster.settings_page`"
    assert [name for name, field in FIELDS.items() if not field.description] == []


def test_a_preset_comes_before_files_and_flags():
    _, settings = parse([*TRAIN, "--preset", "GPU", "--perception.steps", "7"])
    assert (settings.run.device, settings.perception.batch_size, settings.perception.steps) == ("gpu", 256, 7)


def test_the_demo_is_quick_unless_another_preset_is_named():
    assert parse(["demo"])[1] == parse([*TRAIN, "--preset", "quick"])[1] != parse(TRAIN)[1]
    assert parse(["demo", "--preset", "gpu"])[1] == parse([*TRAIN, "--preset", "gpu"])[1]
