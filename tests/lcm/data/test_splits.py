import numpy as np
import pytest

from lcm.data.splits import PARTS, Places, Split, group_identities, identities, rows_of

TRAIN = PARTS.index("train")


def places_of(names, time=None):
    keys, count = [f"k{n}" for n in range(len(names))], len(names)
    time = np.full(count, np.nan) if time is None else time
    return Places(identities(keys), group_identities(names), time, np.arange(count))


@pytest.mark.parametrize("groups", [1, 2, 3, 4, 7, 10, 40])
def test_every_part_is_filled_and_training_keeps_most(groups):
    for salt in range(30):
        places = places_of([f"{salt}-{n // 40}" for n in range(40 * groups)])
        parts = Split.of(places).parts(places)
        assert set(parts) == set(range(len(PARTS)))
        assert (parts == TRAIN).mean() >= 0.7
        by_group = [set(row) for row in parts.reshape(groups, 40)]
        if groups >= 4:
            assert all(row == {TRAIN} or TRAIN not in row for row in by_group)
        if groups >= 10:
            assert all(len(row) == 1 for row in by_group)


def test_a_single_series_holds_out_its_end():
    time = np.random.default_rng(0).permutation(200).astype(float)
    places = places_of(["one"] * 200, time)
    split = Split.model_validate_json(Split.of(places).model_dump_json())
    assert sorted(time[split.rows("train", places)]) == list(range(170))


def test_scenes_without_a_group_keep_the_part_of_their_key():
    places = places_of([None] * 300 + ["a", "b"] * 50)
    split = Split.of(places)
    for part in PARTS:
        rows = split.rows(part, places)
        assert rows[rows < 300].tolist() == rows_of(part, places.identity[:300]).tolist()
