from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import ray
import torch

from lcm.data.scenes import Scenes
from lcm.data.splits import PARTS, identities, rows_of
from lcm.errors import InputError
from pipelines import storage
from pipelines.data import decoding, resident
from pipelines.data.blocks import from_block
from pipelines.data.mapping import map_shards, read_batches
from pipelines.data.prepared import prepare
from pipelines.data.settings import DataSettings
from pipelines.shards.listing import list_shards

SCENES = 200
SMALL = DataSettings(image_size=16)

pytestmark = pytest.mark.usefixtures("ray_session")


@pytest.fixture(scope="module")
def shards(handmade, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for number, span in enumerate([range(130), range(0), range(130, 150), range(150, SCENES)]):
        handmade.tar(folder / f"{number}.tar", handmade.members(span))
    return list_shards(str(folder))


@pytest.fixture(scope="module")
def kept(shards):
    return prepare(shards, SMALL)


@pytest.fixture(scope="module")
def streamed(shards):
    return prepare(shards, DataSettings(image_size=16, memory_gb=1e-5, shuffle_mb=0.05))


def numbers(batches):
    return [int(light * 2) for batch in batches for light in batch.scene_values[:, 0]]


def in_part(part):
    return rows_of(part, identities(f"s{number}" for number in range(SCENES))).tolist()


def test_the_schema_is_sorted_and_follows_the_data(kept, streamed):
    assert kept.schema.model_dump(exclude={"split", "left_out", "regimes", "interventions"}) == {
        "supervision": "anchored",
        "attributes": ({"name": "tone", "categories": ("blue", "red")}, {"name": "x", "categories": ()}),
        "scene_attributes": ({"name": "light", "categories": ()},),
        "labels": ("ball", "cube"),
        "max_objects": 3,
        "image_size": (12, 16),
    }
    assert (streamed.schema, streamed.counts) == (kept.schema, kept.counts)
    assert (kept.resident, streamed.resident) == (True, False)


def test_parts_take_their_shares_and_never_change():
    identity = identities(f"{number:06d}" for number in range(20_000))
    assert [len(rows_of(part, identity)) / 20_000 for part in PARTS] == pytest.approx(
        [0.05, 0.05, 0.05, 0.85], abs=0.01
    )
    assert identities(["000001"]).tolist() == [2266492345355039268]


@pytest.mark.parametrize(("kind", "part"), [*(("kept", part) for part in PARTS), ("streamed", "validation")])
def test_the_workers_scan_each_scene_of_a_part_once(request, handmade, kind, part):
    data = request.getfixturevalue(kind)
    batches = [batch for rank in range(3) for batch in data.source(rank, 3).scan(part, 16)]
    assert sorted(numbers(batches)) == in_part(part)
    assert max(map(len, batches)) <= 16
    np.testing.assert_array_equal(Scenes.concatenate(batches).images, [handmade.pixels(n) for n in numbers(batches)])


def test_groups_times_and_the_stored_order_reach_training_and_inference(handmade, tmp_path):
    for shard, first in (("2", 0), ("10", 60)):
        extra = [(n, {"group": n // 10, "time": str(n % 10)} if n >= 10 else {}) for n in range(first, first + 60)]
        handmade.tar(tmp_path / f"{shard}.tar", [(f"s{n}.json", handmade.record(n) | more) for n, more in extra])
    shards = list_shards(str(tmp_path))
    held, flowing = prepare(shards, SMALL), prepare(shards, DataSettings(memory_gb=0))
    readers = [
        lambda part: [batch for rank in range(2) for batch in held.source(rank, 2).scan(part, 16)],
        lambda part: list(flowing.source().scan(part, 16)),
        lambda part: [batch.scenes for batch in read_batches(shards, held.schema, SMALL, part=part)],
    ]
    for read in readers:
        parts = [Scenes.concatenate(read(part)) for part in PARTS]
        assert [len(part) for part in parts] == [held.counts[part] for part in PARTS]
        assert sum(len(part.group[part.group >= 0].unique()) for part in parts) == 11
        scenes = Scenes.concatenate(parts)
        scenes = scenes[scenes.position.argsort()]
        assert numbers([scenes]) == list(range(120))
        assert scenes.group.tolist() == [-1] * 10 + identities(str(n // 10) for n in range(10, 120)).tolist()
        np.testing.assert_array_equal(scenes.time, [np.nan] * 10 + list(range(10)) * 11)


def test_a_global_batch_depends_on_the_seed_and_its_number_alone(kept):
    alone = list(islice(kept.source().batches(50, 1, 0), 8))
    for workers in (2, 7, 60):
        shares = [kept.source(rank, workers).batches(50, 1, 3) for rank in range(workers)]
        assert [numbers(next(share) for share in shares) for _ in range(5)] == [numbers([batch]) for batch in alone[3:]]
    train = in_part("train")
    first, second = numbers(alone)[: len(train)], numbers(alone)[len(train) : 2 * len(train)]
    assert sorted(first) == sorted(second) == train
    assert first != second
    assert numbers([next(kept.source().batches(50, 2, 0))]) != first[:50]


def test_a_stream_reshuffles_each_epoch_and_resumes_in_place(streamed):
    train = in_part("train")
    seen = [numbers(islice(streamed.source(rank, 2).batches(20, 0, 0), 18)) for rank in range(2)]
    owned = [len(train) // 2, len(train) - len(train) // 2]
    assert sorted(seen[0][: owned[0]] + seen[1][: owned[1]]) == train
    first, second = seen[1][: owned[1]], seen[1][owned[1] : 2 * owned[1]]
    assert first != second
    assert sorted(first) == sorted(second)
    assert numbers(islice(streamed.source(1, 2).batches(20, 0, 14), 4)) == seen[1][140:]


def test_a_task_that_holds_every_cpu_can_still_read(kept, streamed):
    @ray.remote(num_cpus=ray.cluster_resources()["CPU"])
    def count(*handles):
        return [sum(map(len, handle.source().scan("train", 64))) for handle in handles]

    assert ray.get(count.remote(kept, streamed), timeout=120) == [len(in_part("train"))] * 2


def test_kept_pixels_are_not_copied_out_of_the_object_store(kept):
    block = kept.blocks[0]
    assert np.shares_memory(from_block(ray.get(block)).images, from_block(ray.get(block)).images)


def test_a_lost_chunk_is_read_again(kept, monkeypatch):
    @ray.remote(num_cpus=0)
    def lose():
        raise ray.exceptions.RaySystemError("lost")

    monkeypatch.setattr(resident, "_FIRST_WAIT", 0.1)
    damaged = replace(kept, blocks=(lose.remote(), *kept.blocks[1:]))
    assert torch.equal(next(damaged.source().batches(64, 0, 0)).images, next(kept.source().batches(64, 0, 0)).images)


def test_a_mode_sees_no_more_than_it_may(shards):
    labels, none, attributes = (
        next(prepare(shards, SMALL, mode).source().batches(8, 0, 0)) for mode in ("labels", "none", "attributes")
    )
    assert (labels.values.shape, labels.scene_values.shape) == ((8, 3, 0), (8, 0))
    assert torch.equal(labels.labels, attributes.labels)
    assert (none.labels.shape, none.count.tolist()) == ((8, 0), [-1] * 8)
    assert torch.equal(none.images, labels.images)
    assert attributes.images is None


def test_the_mode_follows_what_is_there(handmade, tmp_path):
    image = handmade.image(handmade.pixels(0))
    labelled, valued = {"objects": [{"label": 1}]}, {"objects": [{"attributes": {"x": 1}}]}
    sets = {
        "attributes": [("0.json", valued)],
        "anchored": [
            (f"{n}.{end}", data)
            for n in range(3)
            for end, data in (("png", image), ("json", labelled if n else valued))
        ],
        "labels": [("0.png", image), ("0.json", labelled), ("0.truth.json", valued)],
        "none": [("0.png", image), ("0.json", {"caption": "a cat"})],
    }
    found = {mode: list_shards(handmade.tar(tmp_path / f"{mode}.tar", members)) for mode, members in sets.items()}
    assert [prepare(shards, SMALL).schema.supervision for shards in found.values()] == list(sets)
    for held, wanted, cause in [
        ("attributes", "none", "no image"),
        ("anchored", "attributes", "only 1 of 3 scenes"),
        ("labels", "anchored", "needs objects with `attributes`"),
        ("none", "labels", "needs objects with a `label`"),
    ]:
        with pytest.raises(InputError, match=cause):
            prepare(found[held], SMALL, wanted)


def test_the_first_scenes_do_not_decide_the_mode_or_the_aspect(handmade, tmp_path):
    handmade.tar(tmp_path / "0.tar", handmade.members([1], images=False))
    sizes = [(40, 20)] * 6 + [(10, 20)] * 4 + [(30, 60)] * 4
    handmade.tar(
        tmp_path / "1.tar", [(f"{n}.png", handmade.image(handmade.pixels(n, size))) for n, size in enumerate(sizes)]
    )
    data = prepare(list_shards(str(tmp_path)), DataSettings(image_size=32, skip_bad=1))
    assert (data.schema.supervision, data.schema.image_size) == ("none", (16, 32))
    assert [(storage.name(problem.shard), problem.key) for problem in data.skipped] == [("0.tar", "s1")]


def test_the_allowance_counts_over_all_shards_and_never_covers_a_cut(handmade, tmp_path):
    for name in "ab":
        handmade.tar(tmp_path / f"{name}.tar", [*handmade.members([1, 2], images=False), ("s3.json", b"{")])
    shards = list_shards(str(tmp_path))
    data = prepare(shards, DataSettings(skip_bad=2))
    assert (sum(data.counts.values()), len(data.skipped)) == (4, 2)
    with pytest.raises(InputError, match="allows 1 bad"):
        prepare(shards, DataSettings(skip_bad=1))
    (tmp_path / "b.tar").write_bytes((tmp_path / "b.tar").read_bytes()[:2048])
    with pytest.raises(InputError, match=r"b\.tar: the shard is cut short after the start of 's2\.json'"):
        prepare(list_shards(str(tmp_path)), DataSettings(skip_bad=99))


@pytest.mark.parametrize("names", ["aa", "ab"])
def test_an_attribute_cannot_be_both_numbers_and_words(handmade, tmp_path, names):
    members = [(f"{n}.json", {"objects": [{"attributes": {"x": x}}]}) for n, x in enumerate([1, "far"])]
    for name in set(names):
        handmade.tar(
            tmp_path / f"{name}.tar", [member for member, at in zip(members, names, strict=True) if at == name]
        )
    with pytest.raises(InputError, match=r"'x' (is the word 'far'|holds words) here"):
        prepare(list_shards(str(tmp_path)), SMALL)


def test_one_shard_on_s3_is_shared_out_among_tasks(shards, kept, s3, monkeypatch):
    monkeypatch.setattr(decoding, "_SMALLEST_SLICE", 1)
    monkeypatch.setattr("pipelines.data.mapping.cores", lambda: 3)
    storage.copy(shards[0].url, f"{s3}/one.tar")
    mapped = map_shards(
        lambda name, batches: (name, [key for batch in batches for key in batch.keys]),
        list_shards(s3),
        kept.schema,
        SMALL,
    )
    assert [name for name, _ in mapped.results] == ["000000-000000000", "000000-000000043", "000000-000000086"]
    assert Counter(key for _, keys in mapped.results for key in keys) == Counter(f"s{n}" for n in range(130))


def test_bad_input_in_a_task_reaches_the_caller_plainly(shards, kept):
    def refuse(name, batches):
        raise InputError("not this one")

    with pytest.raises(InputError, match=r"^not this one$"):
        map_shards(refuse, shards, kept.schema, SMALL)
