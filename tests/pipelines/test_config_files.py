import pytest

from lcm.errors import InputError
from pipelines.config_files import apply_file
from pipelines.settings import Settings, override

CLEAN = "seed: 10\nobjective:\n  beta: 0.001\nrun:\n  min_workers: 2\n"
EXPECTED = override(Settings(), {"seed": 10, "objective.beta": 0.001, "run.min_workers": 2})
JSON = '{\n\t"seed": 10,\n\t"objective": {"beta": 1e-3},\n\t"run.min_workers": 2\n}'


def load(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return apply_file(Settings(), str(folder / name))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", CLEAN),
        ("a.yaml", CLEAN.encode("utf-8-sig")),
        ("a.yaml", CLEAN.encode("utf-16")),
        ("a.yaml", CLEAN.replace("\n", "\r\n")),
        ("a.yaml", CLEAN.replace("\n", "  \n\n")),
        ("a.yaml", CLEAN.replace("\n", "\t\n")),
        ("a.yaml", f"# My settings\n---\n{CLEAN}lagrangian:\n---\n"),
        ("a.YML", "Seed: 010\nOBJECTIVE.Beta: 1e-3\nrun: {min-workers: '2', device: AUTO}\nstructure.paradigm: ocl"),
        ("a.json", JSON),
        ("a.JSON", JSON.encode("utf-8-sig")),
        ("a.toml", "seed = 10\r\n[objective]\r\nbeta = 1e-3\r\n[run]\r\nmin_workers = 2\r\n".encode("utf-8-sig")),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, name, content):
    assert load(tmp_path, name, content) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.yaml", "objective:\n  beta: 0,5\n", "objective.beta = '0,5'"),
        ("a.yaml", "objective:\n  beta: true\n", "objective.beta = True"),
        ("a.yaml", "objective:\n  beta:\n", "objective.beta = None"),
        ("a.yaml", "objective:\n\tbeta: 1\n", "line 2"),
        ("a.yaml", f"My settings\n{CLEAN}", "line 2"),
        ("a.yaml", "objective: {beta: 1}\nobjective: {gamma: 1}\n", "objective is set twice"),
        ("a.yaml", "objective: {beta: 1}\nobjective.beta: 2\n", "objective.beta is set twice"),
        ("a.yaml", "beta: 1\n", "did you mean objective.beta"),
        ("a.yaml", "objective: 1\n", "objective is a section"),
        ("a.yaml", "seed = 1\n", "name: value"),
        ("a.yaml", "seed: 1\n---\nseed: 2\n", "several YAML documents"),
        ("a.yaml", "seed: !!python/object/apply:os.getpid []\n", "could not determine a constructor"),
        ("a.yaml", "a: &a [1, 2]\nb: [*a, *a]\n", "aliases"),
        ("a.yaml", "format: 2\n", "has format 2"),
        ("a.yaml", "# café\nseed: 1".encode("latin-1"), "UTF-8"),
        ("a.json", '{"objective.beta": NaN}', "should be a finite number"),
        ("a.json", '{"seed": 1,}', "line 1"),
        ("a.json", '{"seed": 1, "seed": 2}', "seed is set twice"),
    ],
)
def test_other_files_are_refused_with_their_name_and_the_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError) as refusal:
        load(tmp_path, name, content)
    assert name in str(refusal.value)
    assert cause in str(refusal.value)


def test_an_empty_file_changes_nothing(tmp_path):
    assert load(tmp_path, "a.yaml", "# nothing yet\n") == Settings()


def test_words_that_old_yaml_takes_for_truth_values_stay_words(tmp_path):
    (edge,) = load(tmp_path, "a.yaml", "structure.forbid: [{cause: no, effect: on}]").structure.forbid
    assert (edge.cause, edge.effect) == ("no", "on")
