import pytest
import torch

from lcm.composing.editing import Add, Remove, Reparent, Set
from lcm.errors import InputError

HEIGHT, SHADOW, SIZE, X = range(4)


@pytest.fixture(scope="module")
def scene(stacked):
    """Object 1 is on object 0, and object 2 is free."""
    wanted = [{"subject": 1, "predicate": "on", "object": 0}]
    index = next(
        i for i, each in enumerate(stacked.truths) if each["relations"] == wanted and len(each["objects"]) == 3
    )
    return stacked.scenes[index : index + 1]


def test_samples_are_distributed_as_the_data(stacked, stacked_model):
    drawn = stacked_model.sample(4000)
    made, real = (each.values[each.present] for each in (drawn.objects, stacked.scenes))
    assert ((made.median(0).values - real.median(0).values).abs() < 0.1 * real.std(0)).all()
    torch.testing.assert_close(
        *(each.argsort(0).argsort(0).T.double().corrcoef() for each in (made, real)), atol=0.08, rtol=0
    )
    rate = sum(len(truth["relations"]) for truth in stacked.truths) / len(real)
    assert len(drawn.triples.scene) / len(made) == pytest.approx(rate, abs=0.03)


def test_a_scene_is_composed_to_order(stacked_model):
    drawn = stacked_model.sample(200, order="ball r0 box, box").objects
    assert drawn.labels.unique(dim=0).tolist() == [[0, 1, 1]]
    apart = (drawn.values[:, [0, 2], X] - drawn.values[:, 1:2, X]).abs().median(0).values
    assert apart[0] < 0.15
    assert apart[1] > 1


def test_an_edit_reaches_descendants_as_the_true_world_would_and_nothing_else(stacked_model, scene):
    before = scene.values[0]
    change = -0.01 if before[0, SIZE] > 5 else 0.01  # one standard deviation
    after = stacked_model.edit(scene, Set(0, "size", before[0, SIZE].item() + change)).objects.values[0]
    assert (after != before).nonzero().tolist() == [[0, HEIGHT], [0, SHADOW], [0, SIZE], [1, HEIGHT], [1, SHADOW]]
    assert (after - before)[1, HEIGHT].item() == pytest.approx(-0.8 * 300 * change / 0.01, rel=0.1)
    alone = stacked_model.edit(scene, Set(0, "size", 5.0), propagate=False).objects.values[0]
    assert (alone != before).nonzero().tolist() == [[0, SIZE]]


def test_a_scene_attribute_reaches_every_object(stacked_model, scene):
    after = stacked_model.edit(scene, Set(None, "light", 0.123)).objects.values[0]
    assert (after != scene.values[0]).nonzero().tolist() == [[0, SHADOW], [1, SHADOW], [2, SHADOW]]


def test_objects_are_added_removed_and_given_new_parents(stacked_model, scene):
    edited = stacked_model.edit(scene, Remove(0), Reparent(1, "r0", 2), Add("ball"), Reparent(3, "r0", 1))
    assert list(zip(edited.triples.subject.tolist(), edited.triples.object.tolist(), strict=True)) == [(0, 1), (2, 0)]
    assert torch.equal(edited.objects.values[0, 1], scene.values[0, 2])
    assert (edited.objects.values[0, :, X] - scene.values[0, 2, X]).abs().max() < 0.4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (Reparent(0, "r0", 1), "cycle"),
        (Reparent(2, "r7", 1), "no predicate"),
        (Remove(5), "no object 5"),
        (Set(0, "weight", 1), "no attribute"),
        (Set(0, "size", "big"), "takes a number"),
        (Add("cone"), "no label"),
    ],
)
def test_impossible_edits_are_refused(stacked_model, scene, change, message):
    with pytest.raises(InputError, match=message):
        stacked_model.edit(scene, change)
