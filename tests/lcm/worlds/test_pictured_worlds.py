import numpy as np
import pytest

from lcm.worlds.solids import Solids
from lcm.worlds.sprites import Sprites
from lcm.worlds.strip import APART, RANGES, STRIP, Strip
from lcm.worlds.tabletop import Tabletop

WORLDS = pytest.mark.parametrize("world", [Tabletop(0), Solids(0), Sprites(0), Sprites(1), Sprites(5)])


@WORLDS
def test_the_graph_states_exactly_what_the_mechanisms_read(world):
    graph = world.graph
    point = {"size": 0.07, "x": 0.3, "y": 0.6, "hue": 0.4, "shadow": 0.1, "light": 0.3}
    found = set()
    for cause in graph.attributes + graph.scene_attributes:
        moved = point | {cause: point[cause] + 0.01}
        for effect in graph.attributes:
            if world.own_shift(effect, moved, moved) != world.own_shift(effect, point, point):
                found.add((cause, effect, None))
            for predicate in graph.predicates:
                if world.parent_shift(effect, predicate, moved) != world.parent_shift(effect, predicate, point):
                    found.add((cause, effect, predicate))
    assert found == {(edge.cause, edge.effect, edge.predicate) for edge in graph.edges}


@WORLDS
def test_masks_lie_where_the_truth_says_and_every_attribute_shows(world):
    generator, offsets = np.random.default_rng(0), []
    for _ in range(4):
        drawn = world.draw(generator, "train")
        for index, entry in enumerate(drawn.truth["objects"]):
            own, pixels = entry["attributes"], np.argwhere(drawn.mask == index + 1)
            offsets += [np.abs((pixels + 0.5) / 64 - [own["y"], own["x"]]).max(initial=0) / own["size"]]
    assert 0.8 < np.median(offsets) <= max(offsets) < 1.5

    index = np.bincount(drawn.mask.ravel())[1:].argmax()
    for name, value in drawn.truth["objects"][index]["attributes"].items():
        assert (world.counterfactual(drawn.truth, index, name, value).image == drawn.image).all()
        assert (world.counterfactual(drawn.truth, index, name, value + 0.02).image != drawn.image).any()
    relit = drawn.truth | {"scene": {"light": drawn.truth["scene"]["light"] + 0.2}}
    assert (world.picture(relit).image != drawn.image).any()


def test_a_counterfactual_moves_descendants_only():
    world, generator = Tabletop(0), np.random.default_rng(1)
    for _ in range(20):
        truth = world.sample(generator, "train")
        carried = {0}
        for _ in range(3):
            carried |= {link["subject"] for link in truth["relations"] if link["object"] in carried}
        moved = world.counterfactual(truth, 0, "x", truth["objects"][0]["attributes"]["x"] + 0.1).truth
        for index, (old, new) in enumerate(zip(truth["objects"], moved["objects"], strict=True)):
            assert new["attributes"]["x"] - old["attributes"]["x"] == pytest.approx(0.1 * (index in carried))
            assert new["attributes"]["y"] == old["attributes"]["y"]


def test_unseen_stackings_are_never_in_training_and_order_gives_no_direction_away():
    world, generator = Tabletop(0), np.random.default_rng(2)
    stackings, later = {"train": set(), "unseen": set()}, []
    for split in world.splits * 300:
        truth = world.sample(generator, split)
        for link in truth["relations"]:
            later.append(link["subject"] > link["object"])
            if link["predicate"] == "rests_on":
                stackings[split].add(tuple(truth["objects"][link[end]]["label"] for end in ("subject", "object")))
    assert [len(stackings["train"]), len(stackings["unseen"]), len(stackings["train"] | stackings["unseen"])] == [
        6,
        3,
        9,
    ]
    assert np.mean(later) == pytest.approx(0.5, abs=0.06)


def test_the_strip_holds_training_scenes_and_no_others():
    world, generator = Strip(), np.random.default_rng(0)
    low, high = np.array(list(RANGES.values())).T
    gaps = {}
    for split in world.splits:
        scenes = [world.draw(generator, split).truth["objects"] for _ in range(50)]
        values = np.array([[list(entry["attributes"].values()) for entry in scene] for scene in scenes])
        gaps[split] = np.abs(values[:, 0] - values[:, 1])
    assert (np.abs(gaps["train"] / (high - low) - [0.5, 0, 0, 0]) <= STRIP).all()
    assert (gaps["unseen"] / (high - low))[:, 1:].mean() > STRIP
    assert np.hypot(*gaps["unseen"][:, :2].T).min() >= APART
