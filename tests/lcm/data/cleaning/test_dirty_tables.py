"""Each kind of dirt, through `lcm.fit`, on tables whose graph is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import lcm

CHAIN = {("a", "b"), ("b", "c")}


def fit(frame, **flags):
    return lcm.fit(frame, settings={"structure": {"relax_steps": 10, "joint_steps": 5}}, **flags)


def decided(graph):
    return {(edge.cause, edge.effect) for edge in graph.edges if edge.oriented}


def skeleton(graph):
    return {tuple(sorted((edge.cause, edge.effect))) for edge in graph.edges}


@pytest.fixture
def chance():
    return np.random.default_rng(0)


@pytest.fixture
def chain(chance):
    a, d = chance.uniform(-2, 2, (2, 1500))
    b = np.tanh(a) * 1.5 + chance.uniform(-0.5, 0.5, 1500)
    return pd.DataFrame({"a": a, "b": b, "c": b + chance.laplace(0, 0.4, 1500), "d": d})


def autoregressions(chance, rows, correlation):
    return pd.DataFrame(lfilter([1], [1, -correlation], chance.normal(size=(rows, 4)), axis=0), columns=[*"abcd"])


def clips(chance, count, frames, jitter):
    values = np.repeat(chance.normal(size=(count, 1, 2, 3)), frames, 1) + jitter * chance.normal(
        size=(count, frames, 2, 3)
    )
    return pd.DataFrame(values.reshape(-1, 3), columns=[*"abc"]).assign(scene=np.arange(count * frames).repeat(2))


def test_gross_errors_that_reach_a_real_tail_are_set_aside(chance):
    cause = chance.exponential(size=3000)
    errors = (chance.random(3000) < 0.05) * chance.choice([-1, 1], 3000) * chance.uniform(6, 60, 3000)
    sample = fit(pd.DataFrame({"a": cause, "b": cause**1.5 + chance.normal(size=3000) + errors})).graph.sample
    assert sample.outliers["b"] > 0.03 * sample.scenes


def test_the_long_tails_of_a_product_are_kept_and_far_errors_beside_them_are_not(chance):
    frame = pd.DataFrame(chance.normal(size=(2000, 3)), columns=[*"abc"])
    frame["product"] = frame.prod(axis=1).mask(frame.index % 100 == 0, 5000 * frame["a"].abs() + 1000)
    sample = fit(frame).graph.sample
    assert sample.outliers["product"] == pytest.approx(0.01 * sample.scenes, abs=4)


@pytest.mark.parametrize(
    "spoil",
    [lambda x: -9999.0, lambda x: 3.4e38, lambda x: 1000 * x + 50, lambda x: 0.0, lambda x: x / 1000],
    ids=["sentinel", "largest float", "slipped unit", "sentinel in range", "shrunk into range"],
)
def test_spoilt_cells_are_counted_and_change_no_edge(chain, chance, spoil):
    spoilt = chance.random(chain.shape) < 0.05
    model = fit(frame := chain.mask(spoilt, spoil(chain)))
    assert decided(model.graph) == CHAIN == skeleton(model.graph)
    sample = model.graph.sample
    assert sum(sample.outliers.values()) == pytest.approx(0.05 * 4 * sample.scenes, rel=0.15)
    assert "sentinels" in " ".join(sample.sentences())
    assert np.isfinite(model.infer(frame).scenes["nll"]).all()


def test_nothing_is_set_aside_of_a_clean_table_whatever_its_scales(chain):
    graph = fit(chain * [1e200, 1e-200, 1, 1]).graph
    assert decided(graph) == CHAIN == skeleton(graph)
    assert graph.sample.independent_scenes == graph.sample.used_scenes == graph.sample.scenes
    assert len(graph.sample.sentences()) == 1


def test_a_column_of_serial_numbers_is_named_as_left_out(chain):
    graph = fit(chain.assign(serial=1000 + chain.index)).graph
    assert skeleton(graph) == CHAIN
    assert "'serial'" in graph.sample.sentences()[1]


def test_far_values_that_a_rare_cause_explains_are_kept(chance):
    rare = chance.random(1500) < 0.03
    graph = fit(pd.DataFrame({"rare": rare * 1.0, "size": chance.normal(size=1500) + 30 * rare})).graph
    assert skeleton(graph) == {("rare", "size")}
    assert not graph.sample.outliers


@pytest.mark.parametrize("step", [0.5, 1])
def test_what_leaks_past_a_rounded_mediator_is_no_edge(chance, step):
    a = chance.uniform(-2, 2, 4000)
    b = a + chance.uniform(-0.6, 0.6, 4000)
    frame = pd.DataFrame({"a": a, "b": (b / step).round(), "c": b + chance.laplace(0, 0.3, 4000)})
    graph = fit(frame).graph
    assert skeleton(graph) == CHAIN >= decided(graph)
    frame["c"] += 0.8 * np.sin(2 * a)
    assert ("a", "c") in skeleton(fit(frame).graph)


@pytest.mark.parametrize("share", [0.7, 1])
def test_gaps_that_depend_on_an_effect_do_not_join_its_causes(chance, share):
    u, v = chance.normal(size=(2, 3000))
    w = u + v + chance.normal(0, 0.7, 3000)
    x = w + chance.normal(0, 0.5, 3000)
    u[(x > 0.5) & (chance.random(3000) < share)] = np.nan
    graph = fit(pd.DataFrame({"u": u, "v": v, "w": w, "x": x})).graph
    assert skeleton(graph) == {("u", "w"), ("v", "w"), ("w", "x")} >= decided(graph)
    assert "x" in graph.sample.gaps["u"]


def test_an_attribute_that_a_label_lacks_is_absent_there_and_no_gap(chance):
    car, (wheels, age) = chance.random(1500) < 0.5, chance.uniform(-2, 2, (2, 1500))
    speed = np.where(car, 1.5 * np.tanh(wheels), age**2 / 2) + chance.laplace(0, 0.3, 1500)
    frame = pd.DataFrame({"label": np.where(car, "car", "person"), "wheels": wheels, "age": age, "speed": speed})
    model = fit(frame.assign(wheels=frame["wheels"].where(car), age=frame["age"].mask(car)))
    assert decided(model.graph) == {("wheels", "speed"), ("age", "speed")}
    assert not model.graph.sample.gaps
    lacking = model.sample(labels=["car", "person"]).objects.values[0].isnan().tolist()
    assert lacking == [[name == absent for name in model.graph.attributes] for absent in ("age", "wheels")]


@pytest.mark.parametrize("column", ["label", "town"])
def test_hundreds_of_levels_explain_what_they_shift_and_no_more(chance, column):
    level, offsets = chance.integers(150, size=2500), chance.normal(size=150)
    y, z, w = chance.laplace(0, 0.5, (3, 2500))
    frame = pd.DataFrame({column: [f"k{each}" for each in level], "y": y + offsets[level], "z": z + offsets[level]})
    graph = fit(frame.assign(w=w + np.abs(frame["y"]))).graph
    assert skeleton(graph) == {("w", "y")} | ({("town", "y"), ("town", "z")} if column == "town" else set())


@pytest.mark.parametrize("correlation", [0.9, 1])
def test_independent_series_have_no_edge(chance, correlation):
    graph = fit(autoregressions(chance, 2000, correlation)).graph
    assert not graph.edges
    assert graph.sample.independent_scenes < graph.sample.scenes / 10


def test_a_time_column_causes_no_random_walk(chance):
    frame = autoregressions(chance, 2000, 1).assign(hours=np.sort(chance.uniform(0, 99, 2000)))
    assert not fit(frame).graph.edges


def test_a_real_edge_between_series_is_found(chance):
    frame = autoregressions(chance, 6000, 0.8)
    assert skeleton(fit(frame.assign(b=frame["b"] + 3 * np.tanh(frame["a"]))).graph) == {("a", "b")}


@pytest.mark.parametrize("shuffled", [False, True])
def test_frames_of_clips_give_no_edge_and_count_once(chance, shuffled):
    frame = clips(chance, 60, 10, 0.05)
    graph = fit(frame.sample(frac=1, random_state=0) if shuffled else frame).graph
    assert not graph.edges
    assert 40 < graph.sample.independent_scenes < 120


def test_subjects_that_take_turns_give_no_edge(chance):
    values = chance.normal(size=(1, 20, 4)) + 0.5 * chance.normal(size=(100, 20, 4))
    assert not fit(pd.DataFrame(values.reshape(-1, 4), columns=[*"abcd"])).graph.edges


def test_a_sweep_over_a_grid_keeps_its_edges(chance):
    a, d = np.tile(np.linspace(-2, 2, 40), 40), np.linspace(-2, 2, 40).repeat(40)
    frame = pd.DataFrame({"a": a, "d": d, "b": a**2 + d + chance.normal(0, 0.5, 1600)})
    assert (
        skeleton(fit(frame).graph) == skeleton(fit(frame[["a", "b"]]).graph) | {("b", "d")} == {("a", "b"), ("b", "d")}
    )


def test_a_declared_group_is_honoured_where_nothing_else_shows_it(chance):
    frame = clips(chance, 60, 20, 0.5).sample(frac=1, random_state=0)
    assert fit(frame).graph.edges
    assert not fit(frame.assign(visit=frame["scene"] // 20), group="visit").graph.edges


def test_repeated_rows_count_once(chance):
    rows = autoregressions(chance, 200, 0).round(2)
    graph = fit(pd.concat([rows] * 5).sample(frac=1, random_state=0).reset_index(drop=True)).graph
    assert not graph.edges
    assert graph.sample.independent_scenes == graph.sample.scenes - graph.sample.repeated_scenes == 200
    assert graph.sample.optimism >= 0


def test_a_table_pasted_twice_invents_no_predicate(chance):
    graph = fit(pd.concat([clips(chance, 300, 1, 0)] * 2, ignore_index=True)).graph
    assert not graph.edges
    assert graph.sample.repeated_objects == 2 * graph.sample.scenes


def test_rows_of_a_coarse_table_that_are_equal_by_chance_are_no_repeats(chain):
    sample = fit(chain.round()).graph.sample
    assert sample.independent_scenes == sample.scenes


@pytest.mark.parametrize("by", [["a"], ["c"], ["half", "b"]])
def test_a_sorted_file_is_merely_sorted(chain, by):
    frame = chain.assign(half=np.where(chain["d"] > 0, "upper", "lower")).drop(columns="d")
    graph = fit(frame.sort_values(by, ascending=by != ["c"], ignore_index=True)).graph
    assert decided(graph) == CHAIN == skeleton(graph)
    assert graph.sample.independent_scenes == graph.sample.scenes


def test_sorted_files_that_were_joined_are_merely_sorted(chain):
    graph = fit(pd.concat([chain[half::2].sort_values("b") for half in (0, 1)], ignore_index=True)).graph
    assert decided(graph) == CHAIN == skeleton(graph)
    assert graph.sample.independent_scenes == graph.sample.scenes
