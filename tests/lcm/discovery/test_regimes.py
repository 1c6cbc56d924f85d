"""Regimes and interventions, on linear mechanisms with normal noise: nothing else could decide their directions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import lcm
from benchmarks.drawing import scenes_of, schema_of
from benchmarks.regimes.cases import simulated
from lcm.composing.editing import Set
from lcm.data.frames.scenes import to_scenes
from lcm.data.frames.table import read_frame
from lcm.data.sources import MemorySource
from lcm.metrics.graphs import compare_graphs
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.catalogue import make_world

ROWS = 600
QUICK = {"structure.relax_steps": 0, "structure.joint_steps": 0}


def fit(frame, **settings):
    flags = {name: name for name in ("regime", "intervened") if name in frame}
    return lcm.fit(frame, settings=QUICK | settings, **flags)


def edges(model):
    return {f"{edge.cause} {'->' if edge.oriented else '--'} {edge.effect}" for edge in model.graph.edges}


def changes(model):
    return {change.attribute: change.regimes for change in model.graph.changes}


def pair(regime, rows=ROWS, x_shift=0.0, y_shift=0.0, slope=1.0, noise=0.7, **columns):
    """y follows x."""
    x, error = np.random.default_rng(list(regime.encode())).normal(size=(2, rows))
    return pd.DataFrame({"x": x + x_shift, "y": slope * (x + x_shift) + y_shift + noise * error}).assign(
        regime=regime, **columns
    )


def usual(**columns):
    return pair("usual", 2 * ROWS, **columns)


INTERVENTIONS = {
    "hard, on the effect": ("y", {"slope": 0, "y_shift": 1, "noise": 1.2}),
    "soft, on the effect": ("y", {"y_shift": 1.5}),
    "on the cause": ("x", {"x_shift": 2}),
}


@pytest.mark.parametrize("declared", [["regime"], ["intervened"], ["regime", "intervened"]], ids=" and ".join)
@pytest.mark.parametrize("kind", INTERVENTIONS)
def test_an_intervention_decides_a_direction(kind, declared):
    target, change = INTERVENTIONS[kind]
    frame = pd.concat([usual(intervened=""), pair("other", intervened=target, **change)])[["x", "y", *declared]]
    model = fit(frame)
    assert edges(model) == {"x -> y"}
    assert changes(model) == ({target: ["other"]} if "regime" in declared else {})
    # The search starts from the order of the names, so here it starts from the other one.
    assert edges(fit(frame.rename(columns={"x": "z"}).replace("x", "z"))) == {"z -> y"}


def test_a_linear_normal_graph_is_found_from_hard_interventions_on_half_its_attributes():
    frame, truth = simulated(7000, hard=True)
    model = lcm.fit(frame, regime="regime", intervened="intervened", settings={"structure.relax_steps": 5})
    assert compare_graphs(model.graph, truth).shd() <= 1


def test_regimes_that_are_alike_decide_nothing():
    model = fit(pd.concat([usual(), pair("other"), pair("third")]))
    assert edges(model) in ({"x -- y"}, {"y -- x"})
    assert (model.graph.regimes, model.graph.scene_attributes, changes(model)) == (["other", "third", "usual"], [], {})


def test_changes_of_slope_spread_and_both_ends_are_told_apart():
    changed = [pair("flipped", slope=-1), pair("noisy", noise=2), pair("moved", x_shift=1.5), pair("same")]
    model = fit(pd.concat([usual(), *changed]))
    assert edges(model) == {"x -> y"}
    assert changes(model) == {"x": ["moved"], "y": ["flipped", "noisy"]}


def test_the_largest_regime_may_be_the_odd_one():
    model = fit(pd.concat([pair("odd", ROWS + 100, y_shift=2), pair("one"), pair("two")]))
    assert changes(model) == {"y": ["odd"]}


@pytest.mark.parametrize("regimes", [["on"], ["on", "on again"]], ids=len)
def test_a_setting_is_preferred_to_its_regimes(regimes):
    parts = [usual(valve=0), pair("idle", valve=0), *(pair(each, y_shift=2, valve=1) for each in regimes)]
    model = fit(pd.concat(parts))
    assert edges(model) == {"x -> y", "valve -> y"}
    assert changes(model) == {"valve": regimes}


def test_a_setting_must_stand_out_against_the_drift_between_regimes():
    drifting = [pair(f"day {day}", 150, y_shift=day % 3 - 1, valve=0, lamp=0) for day in range(12)]
    changed = [pair("valve", 150, y_shift=9, valve=1, lamp=0), pair("lamp", 150, y_shift=1, valve=0, lamp=1)]
    assert edges(fit(pd.concat(drifting + changed))) == {"x -> y", "valve -> y"}


def test_an_edge_is_refuted_if_its_cause_moves_and_its_effect_does_not():
    """x and y share a hidden cause, and each is shifted in one regime."""
    x_alone = pair("x moved").assign(x=lambda frame: frame["x"] + 5)
    model = fit(pd.concat([usual(), x_alone, pair("y moved", y_shift=5)]))
    assert edges(model) == set()
    assert changes(model) == {"x": ["x moved"], "y": ["y moved"]}


def test_a_treatment_that_is_always_assigned_is_a_cause():
    assert edges(fit(usual(intervened="x").drop(columns="regime"))) == {"x -> y"}


def test_relations_are_found_beside_interventions_on_single_objects():
    random, rows = np.random.default_rng(0), np.arange(1600)
    frame = pd.DataFrame({"scene": rows // 2, "x": random.uniform(0, 9, 1600), "intervened": ""})
    frame.loc[1::4, "x"] = frame["x"][::4].to_numpy() ** 2 / 9 + random.normal(0, 0.05, 400)
    frame["regime"] = np.where(rows < 1000, "early", "late")
    frame["y"] = frame["x"] / 3 + 2 * (rows >= 1000) + random.normal(0, 0.5, 1600)
    frame.loc[::7, ["y", "intervened"]] = 50.0, "y"
    model = fit(frame)
    assert {(edge.scope, edge.cause, edge.effect) for edge in model.graph.edges} == {
        ("object", "x", "y"),
        ("relation", "x", "x"),
    }
    assert changes(model) == {"y": ["late"]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    parts = [usual(intervened=""), pair("hot", y_shift=4, intervened=""), pair("set", slope=0, intervened="y")]
    fit(pd.concat(parts), **{"structure.joint_steps": 5}).save(folder := tmp_path_factory.mktemp("run"))
    return lcm.load(folder)


class TestAModelOfRegimes:
    def test_scores_each_scene_under_its_own_regime(self, model):
        hot = pair("hot", 200, y_shift=4)
        right, wrong = (model.infer(each, allow_unlike=True).scenes for each in (hot, hot.assign(regime="usual")))
        assert 0.4 < right["typicality"].mean() < 0.6
        assert wrong["nll"].mean() > right["nll"].mean() + 2

    def test_takes_a_new_or_missing_regime_for_the_commonest(self, model):
        frame = pair("usual", 200)
        expected = model.infer(frame).scenes["nll"]
        for other in (frame.assign(regime="new"), frame.drop(columns="regime")):
            pd.testing.assert_series_equal(model.infer(other).scenes["nll"], expected)

    def test_refuses_other_units_but_not_a_new_regime(self, model):
        assert model.infer(pair("new", 200, y_shift=100)).scenes["typicality"].max() < 0.05
        with pytest.raises(lcm.InputError, match="other units"):
            model.infer(pair("usual", 200, y_shift=100))

    def test_does_not_score_an_intervened_value(self, model):
        frame = pair("usual", 200, intervened="y")
        near, far = (model.infer(each).scenes for each in (frame, frame.assign(y=1e3)))
        pd.testing.assert_frame_equal(near, far)

    def test_edits_under_the_scenes_regime_and_holds_intervened_values(self, model):
        frame = pd.DataFrame({"x": [0.0, 0.0], "y": [4.0, 4.0], "regime": "hot", "intervened": ["", "y"]})
        scenes, _ = to_scenes(read_frame(frame, model.table, model.found), model.found)
        free, held = (model.edit(scenes[at : at + 1], Set(0, "x", 1.0)).objects.values[0, 0, 1] for at in (0, 1))
        assert (float(free), float(held)) == (pytest.approx(5, abs=0.2), pytest.approx(4))

    def test_samples_the_commonest_regime(self, model):
        objects = model.sample(300).objects
        assert abs(objects.values[..., 1].median()) < 0.3
        assert model.jacobian(replace(objects[:1], regime=torch.tensor([0]))).shape == (1, 2, 2)


def test_a_model_of_pixels_trains_on_regimes_and_interventions():
    world, generator = make_world("tabletop", 0), np.random.default_rng(0)
    drawn = [world.draw(generator, "train") for _ in range(64)]
    truths, images = [each.truth for each in drawn], np.stack([each.image[::2, ::2] for each in drawn])
    fields = {"supervision": "anchored", "image_size": (32, 32), "regimes": ("a", "b"), "interventions": True}
    scenes = scenes_of(truths, schema := schema_of(truths).model_copy(update=fields))
    regime, first = torch.arange(64) % 2, torch.arange(scenes.values.shape[2] + 1) == 0
    intervened = (scenes.present & (regime == 1)[:, None])[..., None] & first
    scenes = replace(scenes, images=torch.from_numpy(images), regime=regime, intervened=intervened)
    recipe = Recipe(
        perception={"steps": 2, "batch_size": 4, "resolution": 32},
        structure={"relax_steps": 0, "joint_steps": 1, "paradigm": "CRL"},
    )
    trainer = Trainer(recipe, schema, MemorySource(scenes))
    list(trainer.run())
    found = trainer.model.infer(scenes).objects
    assert trainer.model.graph.regimes == ["a", "b"]
    assert torch.equal(found.intervened, ((regime == 1)[:, None, None] & first).expand(-1, found.labels.shape[1], -1))
