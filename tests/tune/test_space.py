import pytest

from lcm.data.schema import Schema
from lcm.errors import InputError
from pipelines.settings import Settings, override
from tune.ledger import TrialRecord
from tune.space import DEFAULT_RANGES, Space
from tune.study import importances, make_study, sampler

PIXELS = Schema(supervision="anchored", labels=("cube", "torus"), image_size=(64, 64))


def space_of(changes, schema=PIXELS):
    settings = override(Settings(), changes)
    return Space.asked(settings).effective(settings, schema)


def sweep_of(space, loss, count):
    trials = []
    for number in range(count):
        study = make_study(space, Settings(), trials)
        study.sampler = sampler(Settings(), number)
        changes = space.changes(study.ask(space.distributions()).params, Settings())
        trials.append(TrialRecord(trial=number, changes=changes, status="completed", objective=loss(changes)))
    return trials


@pytest.mark.parametrize(
    ("changes", "schema", "left_out"),
    [
        ({}, PIXELS, set()),
        ({}, Schema(supervision="attributes", labels=("a", "b")), {"objective.beta"}),
        ({}, PIXELS.model_copy(update={"labels": ("a",)}), {"objective.gamma"}),
        ({"structure.paradigm": "IF"}, PIXELS, set(DEFAULT_RANGES) - {"objective.beta"}),
    ],
)
def test_a_weight_without_effect_is_left_out(changes, schema, left_out):
    space = space_of(changes, schema)
    assert set(space.left_out) == left_out
    assert set(space.dimensions) == set(DEFAULT_RANGES) - left_out


def test_only_settings_of_perception_stop_its_sharing():
    assert not space_of({"tune.space": {"structure.relax_steps": {"low": 1, "high": 9}}}).changes_perception
    assert space_of({"tune.space": {"perception.steps": {"low": 1, "high": 9}}}).changes_perception
    assert space_of({"tune.space": {"seed": {"choices": [1, 2]}}}).changes_perception


def test_every_point_gives_valid_settings_and_can_be_found_again():
    own = {
        "structure.batch_size": {"choices": [16, 64]},
        "structure.forbid": {"choices": [[], ["a -> b"]]},
        "lagrangian.alpha": {"low": 2, "high": 3},
        "lagrangian.growth": None,
    }
    space = space_of({"tune.space": own})
    trials = sweep_of(space, lambda changes: changes["objective.beta"], 10)
    for trial in trials:
        settings = override(Settings(), trial.changes)
        assert 0.1 <= settings.objective.delta * settings.lagrangian.rho <= 30
        assert 2 <= settings.lagrangian.alpha <= 3
        assert settings.lagrangian.growth == Settings().lagrangian.growth
        again = space.changes(space.locate(trial.changes, Settings()), Settings())
        assert again == trial.changes | {"lagrangian.rho": pytest.approx(settings.lagrangian.rho)}
    assert len({trial.changes["objective.beta"] for trial in trials}) == 10
    assert space.locate(space.given(Settings()), Settings()) is None


def test_the_search_homes_in_on_the_setting_that_matters():
    space = space_of({})
    trials = sweep_of(space, lambda changes: changes["objective.gamma"], 30)
    assert sum(trial.changes["objective.gamma"] < 0.03 for trial in trials[-10:]) >= 7
    shares = importances(space, Settings(), trials)
    assert max(shares, key=shares.get) == "objective.gamma"


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"objective.gama": {"low": 0, "high": 1}}, "did you mean objective.gamma"),
        ({"objective.gamma": {"low": -1, "high": 1}}, "objective.gamma = -1"),
        ({"objective.gamma": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({"lagrangian.interval": {"low": 1.5, "high": 4}}, "lagrangian.interval"),
        ({"data.image_size": {"choices": [32, 64]}}, "cannot be swept"),
        (dict.fromkeys(DEFAULT_RANGES), "no setting"),
    ],
)
def test_a_bad_space_is_refused(space, message):
    with pytest.raises(InputError, match=message):
        space_of({"tune.space": space})
