"""JSON as people write it: numbers in quotes or with units, and ids or remarks among the attributes."""

import numpy as np
import pytest

from lcm.data.scenes import Scenes
from lcm.errors import InputError
from lcm.settings import Recipe
from lcm.training import Trainer
from pipelines.check import check
from pipelines.data.mapping import read_batches
from pipelines.data.prepared import prepare
from pipelines.data.settings import DataSettings
from pipelines.shards.listing import list_shards

pytestmark = pytest.mark.usefixtures("ray_session")
MASSES = np.random.default_rng(0).uniform(1, 9, 240).round(3).tolist()


@pytest.fixture
def write(handmade, tmp_path):
    def shards(attributes):
        """120 scenes of two objects in six shards. Object n has `attributes(n)`."""
        for first in range(0, 120, 20):
            scenes = [[{"attributes": attributes(2 * n + at)} for at in (0, 1)] for n in range(first, first + 20)]
            handmade.tar(
                tmp_path / f"{first}.tar", [(f"{first + n}.json", {"objects": s}) for n, s in enumerate(scenes)]
            )
        return list_shards(str(tmp_path))

    return shards


@pytest.mark.parametrize(
    "spell",
    [
        lambda n: str(MASSES[n]),
        lambda n: f"{MASSES[n]} kg",
        lambda n: f"{MASSES[n]:.4f}".replace(".", ","),
        lambda n: str(MASSES[n]) if n % 3 else MASSES[n],
        lambda n: str(MASSES[n]) if n > 79 else MASSES[n],
    ],
)
def test_numbers_in_text_are_numbers_in_training_and_inference(write, spell):
    shards = write(lambda n: {"mass": "N/A" if n == 101 else spell(n), "grade": str(n % 3)})
    data = prepare(shards, settings := DataSettings(max_words=50))
    assert [(each.name, each.categories) for each in data.schema.attributes] == [("grade", tuple("012")), ("mass", ())]
    expected = np.where(np.arange(240) == 101, np.nan, MASSES).reshape(120, 2)
    inferred = Scenes.concatenate([batch.scenes for batch in read_batches(shards, data.schema, settings)])
    np.testing.assert_array_equal(inferred.values[..., 1], expected)
    trained = next(data.source().scan("train", 200))
    np.testing.assert_array_equal(
        trained.values[..., 1], expected[inferred.position.numpy().searchsorted(trained.position.numpy())]
    )


@pytest.mark.parametrize(
    ("spell", "cause"),
    [
        (lambda n: f"{MASSES[n]} {'kg' if n < 200 else 'g'}", "'mass' is in 'g', but in 'kg'"),
        (lambda n: "heavy" if n == 230 else str(MASSES[n]), r"100\.tar: the attribute 'mass': 'heavy' is not a plain"),
    ],
)
def test_text_that_is_nearly_numbers_is_refused_with_its_cause(write, spell, cause):
    with pytest.raises(InputError, match=cause):
        prepare(write(lambda n: {"mass": spell(n)}), DataSettings())


def test_ids_and_remarks_are_left_out_and_named(write, tmp_path):
    counts = np.random.default_rng(1).poisson(4, 240).tolist()
    extras = {
        "id": lambda n: n + 1000,
        "uid": lambda n: f"{n * 7919 % 4099:x}-a",
        "object_id": lambda n: n % 2,
        "note": lambda n: ["checked", "look again"][n % 2],
    }
    shards = write(lambda n: {"mass": MASSES[n], "legs": counts[n]} | {name: f(n) for name, f in extras.items()})
    schema = prepare(shards, DataSettings(max_words=50)).schema
    assert [each.name for each in schema.attributes] == ["legs", "mass"]
    assert dict(schema.left_out).keys() == extras.keys()
    assert "'note' is left out: it holds remarks" in check(str(tmp_path), DataSettings()).text()
    assert "id" in [each.name for each in prepare(shards, DataSettings(keep=["id"])).schema.attributes]


def test_empty_scenes_are_no_data(handmade, tmp_path):
    scenes = [(f"{n}.json", {"objects": [{"attributes": {"x": n / 7}}] * (n < 4)}) for n in range(300)]
    data = prepare(list_shards(handmade.tar(tmp_path / "a.tar", scenes)), DataSettings())
    assert "too small to train on" in check(str(tmp_path), DataSettings()).text()
    with pytest.raises(InputError, match=r"too small to train on: [0-4] training scenes"):
        next(Trainer(Recipe(), data.schema, data.source()).run())
