"""Whole runs on the shared networks, in a world of pairs whose every edge is far above the errors of reading."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import iqr

from benchmarks.drawing import scenes_of, schema_of
from cluster.summaries import describe_readings
from lcm.composing.editing import Set
from lcm.data.sources import MemorySource
from lcm.metrics import measure, score
from lcm.model import Model
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.tabletop import LABELS, Tabletop

EDGES = {("x", "hue", "object"), ("light", "hue", "scene"), ("x", "x", "relation"), ("y", "y", "relation")}
HELD_OUT = 150


def picture(objects, light):
    listed = [each | {"attributes": each["attributes"] | {"size": 0.075, "shadow": 0.07}} for each in objects]
    return Tabletop().picture({"objects": listed, "scene": {"light": light}})


def pair(generator, slack, jitter=0.0):
    """Two objects; in 60% of scenes the second hangs above the first, to within `slack`.

    `mass` does not show, and each object is drawn off its place by about `jitter`.
    """
    light, related = generator.uniform(-1, 1), generator.random() < 0.6
    places = generator.uniform((0.15, 0.55), (0.75, 0.88), (2, 2))
    if related:
        places[1] = places[0] - (0, 0.22) + generator.uniform(-slack, slack, 2)
    objects, shown = [], []
    for x, y in places.tolist():
        hue = 0.4 + 0.1 * light + 0.12 * math.tanh((x - 0.45) / 0.08) + generator.uniform(-0.08, 0.08)
        own, label = {"x": x, "y": y, "hue": hue, "mass": generator.normal()}, LABELS[generator.integers(3)]
        objects.append({"label": label, "attributes": own})
        shown.append({"label": label, "attributes": own | {axis: generator.normal(own[axis], jitter) for axis in "xy"}})
    relations = [{"subject": 1, "predicate": "above", "object": 0}] * related
    return replace(picture(shown, light), truth={"objects": objects, "scene": {"light": light}, "relations": relations})


def run(networks, drawn, annotated, steps=1, **structure):
    """The model, and its scores on the last scenes. With one step, the networks stay as they are."""
    truths, images = [each.truth for each in drawn], torch.from_numpy(np.stack([each.image for each in drawn]))
    schema = schema_of(truths).model_copy(update={"supervision": "anchored", "image_size": (64, 64)})
    scenes = replace(scenes_of(truths, schema), images=images)
    scenes.values[annotated:] = scenes.scene_values[annotated:] = math.nan
    recipe = Recipe(
        perception={"steps": steps, "batch_size": 16, "learning_rate": 1e-3 if steps > 1 else 1e-9},
        structure={"relax_steps": 20, "joint_steps": 2} | structure,
    )
    start = Model(networks.found, networks.autoencoder.settings, 0)
    start.encoder = networks
    trainer = Trainer(recipe, schema, MemorySource(scenes, HELD_OUT), start=start)
    for _ in trainer.run():
        pass
    model, last = Model.from_bytes(trainer.model.to_bytes()), scenes[-HELD_OUT:]
    masks = [each.mask for each in drawn[-HELD_OUT:]]
    tally = measure(model.infer(last), model.found, truths[-HELD_OUT:], masks, last.images)
    return SimpleNamespace(model=model, scenes=last, scores=score(tally, model.graph, None))


def edges(model):
    return {(edge.cause, edge.effect, edge.scope) for edge in model.graph.edges}


@pytest.fixture(scope="module")
def from_readings(networks):
    generator = np.random.default_rng(1)
    drawn = [pair(generator, 0.04) for _ in range(900)]
    for scene in drawn[:100:20]:  # The annotations have sentinels and slipped units.
        first, second = (each["attributes"] for each in scene.truth["objects"])
        first["hue"], second["y"] = -9999, 1000 * second["y"]
    return run(networks, drawn, annotated=100)


def test_the_graph_from_pixels_is_right_by_a_wide_margin(from_readings):
    graph = from_readings.model.graph
    assert not graph.from_annotations
    assert edges(from_readings.model) == EDGES
    assert len(graph.predicates) == 1
    assert all(edge.oriented and edge.evidence.gain > 5 * edge.evidence.threshold for edge in graph.edges)
    assert from_readings.scores["f1_per_scene"] > 0.85


def test_an_attribute_that_does_not_show_is_null_in_every_output(from_readings):
    model, scenes = from_readings.model, from_readings.scenes
    readings = {each.name: each for each in model.graph.readings}
    assert model.graph.unread == ["mass"]
    assert readings["mass"].score < 0.2
    assert min(readings[name].score for name in ("x", "y", "hue", "light")) > 0.9
    hidden = torch.tensor([name == "mass" for name in model.graph.attributes])
    for result in (model.infer(scenes), model.sample(5), model.edit(scenes[:1], Set(0, "x", 0.3))):
        assert (result.objects.values[result.objects.present].isnan() == hidden).all()
    assert "mass  not read: null" in describe_readings(model.graph)[1]


def test_more_objects_are_found_than_training_had(from_readings):
    model = from_readings.model
    places = [(x, y) for x in (0.17, 0.42, 0.67) for y in (0.55, 0.85)]
    six = picture([{"label": "cube", "attributes": {"x": x, "y": y, "hue": 0.4}} for x, y in places], 0.0)
    scenes = replace(from_readings.scenes[:2], images=torch.from_numpy(six.image).repeat(2, 1, 1, 1))
    scenes.images[1] = from_readings.scenes.images[0]
    inference = model.infer(scenes)
    assert model.found.max_objects == 2
    assert inference.objects.count[0] == inference.masks[0].max() == 6
    assert inference.objects.count[1] == model.infer(scenes[1:]).objects.count
    assert inference.nll.isfinite().all()
    assert len(model.edit(scenes[:1], Set(5, "hue", 0.3)).masks.unique()) == 7


def test_enough_annotations_give_the_graph_and_pixels_still_give_its_relations(networks):
    """The relation is far tighter than the errors of reading, and `wear` is an effect that does not show."""
    generator = np.random.default_rng(2)
    drawn = [pair(generator, 0.0005, jitter=0.012) for _ in range(450)]
    for own in (each["attributes"] for scene in drawn for each in scene.truth["objects"]):
        own["wear"] = own["mass"] ** 2 + generator.uniform(-0.5, 0.5)
    result = run(networks, drawn, annotated=len(drawn))
    assert result.model.graph.from_annotations
    assert result.model.graph.unread == ["mass", "wear"]
    assert edges(result.model) == EDGES | {("mass", "wear", "object")}
    assert result.scores["f1_per_scene"] > 0.85

    def spread(related):
        """Of the offset in x between a subject and its object."""
        x, links = related.objects.values[..., result.model.graph.attributes.index("x")], related.triples
        return iqr(x[links.scene, links.subject] - x[links.scene, links.object])

    sampled, read = result.model.sample(300, order="cube r0 cube"), result.model.infer(result.scenes)
    assert 0.6 < spread(sampled) / spread(read) < 1.7


def test_labels_that_look_alike_are_null_and_an_attribute_is_absent_where_its_label_lacks_it(networks):
    generator = np.random.default_rng(3)
    drawn = [pair(generator, 0.04) for _ in range(500)]
    for each in (each for scene in drawn for each in scene.truth["objects"]):
        own = each["attributes"]
        own["band"] = "abcdef"[min(5, max(0, int((own["hue"] - 0.16) / 0.08)))]
        own |= {"hole": 10 * own["y"]} if each["label"] == "torus" else {}
        each["label"] = "hollow cube" if each["label"] == "cube" and generator.random() < 0.5 else each["label"]
    result = run(networks, drawn, annotated=150, steps=60, paradigm="IF")
    model, readings = result.model, {each.name: each for each in result.model.graph.readings}
    assert {name for name, each in readings.items() if not each.read} == {"cube", "hollow cube", "mass"}
    assert readings["band"].score > 0.7
    assert readings["hole"].absent_on == ["cube", "hollow cube", "pyramid"]

    hole, torus = model.graph.attributes.index("hole"), model.found.labels.index("torus")
    for objects in (model.infer(result.scenes).objects, model.sample(30).objects):
        labels = objects.labels[objects.present]
        assert set(labels.tolist()) == {-1, model.found.labels.index("pyramid"), torus}
        assert torch.equal(objects.values[objects.present][:, hole].isfinite(), labels == torus)
    redrawn = model.edit(result.scenes[:1]).images
    assert torch.allclose(redrawn, model.infer(result.scenes[:1]).reconstruction, atol=1e-3)
