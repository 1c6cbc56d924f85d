"""Retraining from end to end. The tests train in this process, to save Ray Train's start-up."""

import functools
import itertools
import json
import time
from pathlib import Path

import numpy as np
import pytest

from lcm import load
from lcm.errors import InputError
from pipelines import storage
from pipelines.generate import generate
from pipelines.retraining import retrain as job
from pipelines.retraining.decision import Decision
from pipelines.retraining.lease import Claim
from pipelines.retraining.registry import Registry
from pipelines.retraining.rollback import rollback
from pipelines.settings import Settings, override
from pipelines.shards.tar import pack
from pipelines.training.folder import RunFolder, digest
from pipelines.training.worker import Job, fit

QUICK = {"structure.relax_steps": 10, "structure.joint_steps": 5, "structure.paradigm": "CRL"}


def write_shard(path, seed, *, slope=1.0, shortcut=0.0, novel=False, scenes=1000, spoil=None):
    """Scenes of two objects with size → mass → speed. `novel` adds a label, a word, and a cause of speed.

    `spoil` gives attributes that replace an object's own.
    """
    generator, members = np.random.default_rng(seed), []
    for index in range(scenes):
        objects = []
        for size, first, second, wind in generator.uniform(-1, 1, (2, 4)).tolist():
            mass = size + 0.7 * first
            speed = slope * mass + shortcut * size + 0.5 * second + novel * wind
            colour = generator.choice(["red", "green", "blue"][: 2 + novel])
            attributes = {"size": size, "mass": mass, "speed": speed, "colour": colour} | (
                {"wind": wind} if novel else {}
            )
            attributes |= spoil(generator) if spoil else {}
            objects.append({"label": generator.choice(["cube", "ball", "cone"][: 2 + novel]), "attributes": attributes})
        members.append((f"{seed}-{index}.json", json.dumps({"objects": objects}).encode()))
    storage.write(str(path), pack(members))


def train_here(settings, data, out, *, start, watch, group):
    folder = RunFolder(out)
    if folder.claim(settings, data, digest(start, None)).status != "finished":
        fit(Job(settings, data.schema, out, start), data.source(), report=watch)
        folder.finish()


def retrain(data, registry, watch=None, **changes):
    return job.retrain(override(Settings(), QUICK | changes), str(data), str(registry), watch)


def latest(registry):
    return json.loads(storage.read(f"{registry}/latest.json"))["version"]


def decision(registry):
    return Decision.model_validate_json(storage.read(f"{registry}/versions/{latest(registry)}/decision.json"))


def pairs(edges):
    return {(edge.cause, edge.effect) for edge in edges}


@pytest.fixture(scope="module")
def seeds(ray_session, tmp_path_factory):
    """Shards, and the registry after the first shard (`one`) and after the second (`two`)."""
    folder = tmp_path_factory.mktemp("retraining")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "train", train_here)
        for number, name in enumerate(["one", "two"]):
            write_shard(folder / f"data/{number}.tar", number)
            assert retrain(folder / "data", folder / "registry").status == "published"
            storage.copy(str(folder / "registry"), str(folder / name))
    return folder


@pytest.fixture
def data(seeds, tmp_path):
    storage.copy(str(seeds / "data"), str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def registry(seeds, tmp_path, monkeypatch):
    """A registry that has seen the first of the two shards."""
    monkeypatch.setattr(job, "train", train_here)
    storage.copy(str(seeds / "one"), str(tmp_path / "registry"))
    return tmp_path / "registry"


@pytest.fixture
def replayed(seeds, monkeypatch):
    """Training on both shards replays what it gave the first time."""
    trained = seeds / "two/versions" / latest(seeds / "two")

    def train(settings, data, out, *, start, watch, group):
        for name in ("run.json", "shards.json", "model.safetensors"):
            storage.write(f"{out}/{name}", (trained / name).read_bytes())

    prepare, prepared = job.prepare, functools.cache(lambda *arguments: prepare(*arguments))
    monkeypatch.setattr(job, "prepare", lambda *arguments, image_size: prepared(*arguments))
    monkeypatch.setattr(job, "train", train)
    select, selections = job.select, {}

    def select_once(current, run, *rest):
        if (version := storage.name(run)) not in selections:
            selections[version] = select(current, run, *rest)
        return selections[version]

    monkeypatch.setattr(job, "select", select_once)


@pytest.mark.usefixtures("training_in_this_process")
def test_the_commands_on_s3(seeds, data, s3, lcm, tracked_runs):
    storage.copy(str(seeds / "one"), out := f"{s3}/registry")
    first = latest(out)

    def last_line():
        flags = (f"--{name}={value}" for name, value in QUICK.items())
        result = lcm("retrain", "--data", data, "--out", out, "--track.mlflow=true", *flags)
        assert result.status == 0, result.err
        return result.out.splitlines()[-1]

    assert last_line() == f"published {latest(out)}"
    assert "nll" in tracked_runs("registry")[latest(out)].data.metrics
    assert RunFolder(f"{out}/versions/{latest(out)}").record().origin is not None
    assert lcm("report", out).out.strip() == f"{out}/versions/{latest(out)}/report.html"
    assert last_line().startswith("unchanged")
    assert lcm("rollback", out).status == 0
    assert (latest(out), len(storage.children(f"{out}/versions"))) == (first, 2)
    assert "rolled back" in last_line()


def test_more_of_the_same_data_changes_nothing(seeds):
    assert pairs(load(seeds / "two").graph.edges) == {("size", "mass"), ("mass", "speed")}
    assert decision(seeds / "two").changes.lines() == []


@pytest.mark.parametrize(
    ("world", "lines"),
    [
        ({"slope": -1}, ["changed: mass → speed (object)"]),
        ({"slope": 2}, ["changed: mass → speed (object)"]),
        ({"slope": 0, "shortcut": 1}, ["appeared: size → speed (object)", "vanished: mass → speed (object)"]),
    ],
)
def test_a_changed_mechanism_is_reported_as_its_edge(registry, tmp_path, world, lines):
    write_shard(tmp_path / "new/5.tar", 5, **world)
    outcome = retrain(tmp_path / "new", registry)
    assert (outcome.status, outcome.notes[1:]) == ("published", lines)


def trained_on(registry):
    listed = json.loads(storage.read(f"{registry}/versions/{latest(registry)}/shards.json"))["shards"]
    return [storage.name(shard["url"]) for shard in listed]


def test_a_new_regime_is_learnt_alone_and_remembered(registry, data):
    write_shard(data / "2.tar", 2, shortcut=1)
    outcome = retrain(data, registry)
    assert outcome.notes[0].startswith(f"new regime from {data / '2.tar'} on, seen in speed")
    assert (outcome.status, outcome.notes[2:]) == ("published", ["appeared: size → speed (object)"])
    assert pairs(load(registry).graph.edges) == {("size", "mass"), ("mass", "speed"), ("size", "speed")}
    assert (trained_on(registry), decision(registry).regime.changed[0]) == (["2.tar"], "speed")

    (data / "1.tar").unlink()
    assert retrain(data, registry).status == "unchanged"
    write_shard(data / "3.tar", 3, shortcut=1, scenes=300)
    moved = data.rename(data.with_name("moved"))
    assert retrain(moved, registry).status == "published"
    regime = decision(registry).regime
    assert (trained_on(registry), regime.began, regime.changed) == (["2.tar", "3.tar"], str(data / "2.tar"), [])


def test_after_a_kill_a_new_regime_is_resumed_and_after_a_rollback_the_old_one_goes_on(registry, data):
    def kill(status):
        if status.task == "compare":
            raise Killed

    write_shard(data / "1.tar", 1, slope=-1)
    with pytest.raises(Killed):
        retrain(data, registry, kill)
    (candidate,) = storage.children(f"{registry}/candidates")
    assert (retrain(data, registry).detail, trained_on(registry)) == (candidate, ["1.tar"])

    rollback(str(registry))
    assert "rolled back" in retrain(data, registry).detail
    write_shard(data / "2.tar", 2, scenes=300)
    outcome = retrain(data, registry)
    assert outcome.notes[0] == f"left out, as its mechanisms differ from those before and after: {data / '1.tar'}"
    assert (trained_on(registry), decision(registry).regime.began) == (["0.tar", "2.tar"], None)


def test_a_new_regime_waits_for_scenes_unless_shards_are_to_be_pooled(registry, data):
    before = latest(registry)
    write_shard(data / "1.tar", 1, slope=-1, scenes=40)
    for changes in ({}, {"retrain.force": True}):
        last = str(retrain(data, registry, **changes)).splitlines()[-1]
        assert last.startswith("unchanged (the new regime has too few scenes")
    assert latest(registry) == before
    assert retrain(data, registry, **{"retrain.regimes": False, "retrain.tolerance": 9}).status == "published"
    assert trained_on(registry) == ["0.tar", "1.tar"]


def test_a_version_that_records_no_regime_founds_one(registry, seeds, data):
    folder = registry / "versions" / latest(registry)
    record = json.loads((folder / "decision.json").read_text())
    del record["regime"]
    (folder / "decision.json").write_text(json.dumps(record))
    (folder / "shards.json").write_text((folder / "shards.json").read_text().replace(str(seeds / "data"), str(data)))
    write_shard(data / "+.tar", 2, slope=-1, scenes=100)  # Its name comes first.
    assert retrain(data, registry).notes[0].startswith(f"new regime from {data / '+.tar'} on")


@pytest.mark.parametrize(
    ("spoil", "sign"),
    [
        (lambda random: {"mass": random.normal(), "speed": random.normal()}, "0 edges are left of 2"),
        (lambda random: {"mass": random.normal(0, 0.7)}, "mass has lost all its edges"),
        (lambda random: {"speed": 0.5}, "speed no longer varies"),
    ],
)
def test_corrupt_shards_are_no_new_regime(registry, data, spoil, sign):
    before = latest(registry)
    write_shard(data / "1.tar", 1, scenes=600, spoil=spoil)
    outcome = retrain(data, registry)
    assert (outcome.status, latest(registry)) == ("rejected", before)
    assert sign in outcome.detail


def test_a_changed_relation_and_a_changed_scene_edge_are_reported(ray_session, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "train", train_here)
    for seed, slope in enumerate([1, 0.5]):
        generator, members = np.random.default_rng(seed), []
        for index in range(1000):
            light, x, y, first, second = generator.uniform(-1, 1, 5).tolist()
            y = 3 + slope * x + 0.1 * y if index % 2 else y
            objects = [{"attributes": {"x": a, "tone": slope * light + 0.3 * b}} for a, b in ((x, first), (y, second))]
            members.append(
                (f"{seed}-{index}.json", json.dumps({"objects": objects, "scene": {"light": light}}).encode())
            )
        storage.write(str(tmp_path / "data/0.tar"), pack(members))
        outcome = retrain(tmp_path / "data", tmp_path / "registry", **{"structure.paradigm": "OCL"})
    assert sorted(outcome.notes[1:]) == ["changed: light → tone (scene)", "changed: x → x (relation r0)"]


def test_new_labels_words_and_attributes(registry, data):
    write_shard(data / "1.tar", 1, novel=True)
    assert retrain(data, registry).status == "published"
    changes = decision(registry).changes
    assert (changes.new_attributes, changes.new_labels) == (["wind"], ["cone"])
    assert ("wind", "speed") in pairs(changes.appeared)


def test_a_worse_candidate_is_not_published_nor_tried_again(registry, data):
    before = latest(registry)
    outcome = retrain(data, registry, **{"structure.forbid": ["* -> speed", "speed -> *"]})
    assert str(outcome).splitlines()[-1].startswith("rejected")
    assert (latest(registry), storage.children(f"{registry}/versions")) == (before, [before])
    assert "was rejected" in retrain(data, registry).detail
    assert retrain(data, registry, **{"retrain.force": True}).status == "published"


def test_from_pixels_a_candidate_that_draws_worse_is_rejected(ray_session, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "train", train_here)
    data, registry = generate("tabletop", 300, str(tmp_path / "data"), annotate=0.5).url, tmp_path / "registry"
    tiny = {"data.image_size": 32, "structure.paradigm": "IF", "structure.relax_steps": 0, "structure.joint_steps": 0}
    assert retrain(data, registry, **tiny, **{"perception.steps": 30}).status == "published"
    ruinous = {"perception.steps": 5, "perception.learning_rate": 0.3, "retrain.force": True}
    outcome = retrain(data, registry, **tiny, **ruinous)
    assert (outcome.status, "image error" in outcome.detail) == ("rejected", True)


def test_a_shard_that_is_being_copied_waits_and_touching_changes_nothing(registry, data):
    (data / "1.tar").write_bytes((data / "1.tar").read_bytes()[:10240])
    (data / "0.tar").touch()
    outcome = retrain(data, registry)
    assert outcome.status == "unchanged"
    assert outcome.notes[0].endswith("1.tar")


def test_a_shard_that_changes_during_training_stops_the_job(registry, data, replayed):
    before = latest(registry)
    train = job.train
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "train", lambda *a, **k: (train(*a, **k), write_shard(data / "1.tar", 7)))
        with pytest.raises(InputError, match="changed while"):
            retrain(data, registry)
    assert latest(registry) == before


def test_what_is_refused(registry, data):
    with pytest.raises(InputError, match="trains in mode attributes"):
        retrain(data, registry, supervision="labels")
    with pytest.raises(InputError, match="not a registry"):
        retrain(data, registry / "versions" / latest(registry))
    with pytest.raises(InputError, match="no version before"):
        rollback(str(registry))
    with pytest.raises(InputError, match=r"no version \.\./x"):
        rollback(str(registry), "../x")


def test_rolling_back_and_forward(seeds, place):
    storage.copy(str(seeds / "two"), place)
    first, second = storage.children(f"{place}/versions")
    rollback(place)
    assert (latest(place), [entry.rolled_back for entry in Registry(place).read().history]) == (first, [False, True])
    rollback(place, second)
    assert (latest(place), [entry.rolled_back for entry in Registry(place).read().history]) == (second, [False, False])


class Killed(BaseException):
    pass


def test_a_job_killed_at_any_write_leaves_a_whole_version_and_the_next_one_finishes(seeds, place, replayed):
    versions = storage.children(str(seeds / "two/versions"))
    for step in itertools.count():
        out = f"{place}{step}"
        for name in (
            "latest.json",
            *(f"versions/{versions[0]}/{n}" for n in ("run.json", "shards.json", "model.safetensors")),
        ):
            storage.copy(str(seeds / "one" / name), f"{out}/{name}")
        with pytest.MonkeyPatch.context() as patch:
            die_at(step, patch)
            try:
                retrain(seeds / "data", out, **{"retrain.keep": 1})
                break
            except Killed:
                pass
        whole = Path(seeds, "two/versions", latest(out))
        for name in ("run.json", "shards.json", "model.safetensors"):
            assert storage.read(f"{out}/versions/{latest(out)}/{name}") == (whole / name).read_bytes()
        expire(out)
        assert retrain(seeds / "data", out, **{"retrain.keep": 1}).status in ("published", "unchanged")
        assert [latest(out)] == storage.children(f"{out}/versions") == versions[1:]
        assert storage.children(f"{out}/candidates") == []
    assert step > 12


def die_at(step, patch):
    """From its `step`th change to storage on, the job can change nothing more, not even to clean up."""
    changes, depth = itertools.count(), []

    def mortal(call, *arguments):
        if not depth and next(changes) >= step:
            raise Killed
        depth.append(call)
        try:
            return call(*arguments)
        finally:
            depth.pop()

    for name in ("write", "create", "swap", "remove"):
        patch.setattr(storage, name, functools.partial(mortal, getattr(storage, name)))


def expire(registry):
    if stored := storage.read_optional(f"{registry}/lock.json"):
        claim = Claim.model_validate_json(stored).model_copy(update={"expires": time.time() - 1})
        storage.write(f"{registry}/lock.json", claim.model_dump_json().encode())


@pytest.mark.parametrize("expired", [False, True])
def test_of_two_overlapping_jobs_one_publishes(seeds, place, replayed, expired):
    storage.copy(str(seeds / "one"), place)
    statuses = []

    def overlap(status):
        if status.task == "compare":
            if expired:
                expire(place)
            statuses.append(retrain(seeds / "data", place).status)

    statuses.append(retrain(seeds / "data", place, overlap).status)
    assert statuses == (["published", "locked"] if expired else ["locked", "published"])
    assert len(Registry(place).read().history) == 2


def test_a_rollback_during_training_is_not_overridden(seeds, place, replayed):
    storage.copy(str(seeds / "two"), place)
    outcome = retrain(seeds / "data", place, lambda s: s.task == "read" and rollback(place), **{"retrain.force": True})
    assert (outcome.status, latest(place)) == ("locked", latest(seeds / "one"))
