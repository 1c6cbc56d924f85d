"""What differs between regimes, or was set from outside, is no dirt."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

from lcm.data.cleaning.sample import clean
from lcm.data.frames.options import TableOptions
from lcm.data.frames.scenes import to_scenes
from lcm.data.frames.table import read_frame
from lcm.distributed import SingleProcess

ROWS = np.arange(3000)


def cleaned(frame):
    options = TableOptions.of({name: name for name in ("regime", "intervened") if name in frame})
    return clean(*to_scenes(read_frame(frame, options)), SingleProcess())


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(len(ROWS), 3)), columns=list("abc"))


@pytest.mark.parametrize("column", ["regime", "intervened"])
def test_one_condition_after_another_is_no_series(frame, column):
    block = ROWS // 1000
    frame = frame.assign(a=frame["a"] * (1 + (block == 1)) + 2 * (block == 1), b=frame["b"] + 3 * (block == 2))
    assert cleaned(frame).summary.independent_scenes < 300
    sample = cleaned(frame.assign(**{column: np.array(["", "a", "b"])[block]}))
    assert (sample.summary.independent_scenes, sample.scenes.group) == (3000, None)


def test_a_series_within_regimes_is_found_and_every_fold_sees_every_regime(frame):
    sample = cleaned(frame.apply(lambda column: lfilter([1], [1, -0.6], column)).assign(regime=ROWS // 300))
    assert sample.summary.independent_scenes < 1500
    assert len(torch.stack([sample.scenes.regime, sample.scenes.group % 5]).unique(dim=1).T) == 50


def test_a_small_regime_keeps_its_far_values_but_not_its_errors(frame):
    frame.loc[:99, "a"] += 500
    frame.loc[:99, "b"] = 0.25
    frame.loc[[5, 2000], "c"] = -9999
    assert cleaned(frame).summary.outliers.keys() == {"a", "b", "c"}
    assert cleaned(frame.assign(regime=ROWS < 100)).summary.outliers == {"c": 2}


def test_whole_numbers_beside_a_finer_regime_are_no_sentinels(frame):
    frame["a"] = (7 * frame["a"]).where(ROWS < 300, (7 * frame["a"]).round())
    frame.loc[1000:1100, "b"] = 0.0
    assert cleaned(frame.assign(regime=ROWS < 300)).summary.outliers == {"b": 101}


def test_intervened_values_are_kept_with_their_objects(frame):
    """Every scene lists its first object twice, so that cleaning moves the objects."""
    frame = frame.assign(scene=ROWS // 3, intervened="")
    frame.loc[1::300, ["a", "intervened"]] = 1e4, "a"
    sample = cleaned(pd.concat([frame[::3], frame]))
    assert (sample.summary.repeated_objects, sample.summary.intervened) == (1000, {"a": 10})
    assert sample.scenes.values[sample.scenes.intervened].tolist() == [1e4] * 10
