from itertools import permutations

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score, jaccard_score

from lcm.metrics.masks import best_overlap, fg_ari, match_objects, overlaps, resize_masks


def random_masks(seed):
    generator = np.random.default_rng(seed)
    true = generator.integers(0, generator.integers(2, 5), (3, 5, 7))
    noise = generator.integers(0, generator.integers(1, 6), true.shape)
    return true, np.where(generator.random(true.shape) < generator.random(), (true + 1) % 4, noise)


@pytest.mark.parametrize("seed", range(20))
def test_fg_ari_is_scikit_learns_on_the_true_foreground(seed):
    true, found = random_masks(seed)
    expected = [adjusted_rand_score(t[t > 0], f[t > 0]) for t, f in zip(true, found, strict=True)]
    assert fg_ari(overlaps(true, found)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_best_overlap_and_matching_agree_with_brute_force(seed):
    true, found = random_masks(seed)
    table = overlaps(true, found)[0]
    t, f = true[0].ravel(), found[0].ravel()
    iou = np.array([[jaccard_score(t == i, f == j, zero_division=0) for j in range(1, 5)] for i in range(1, 5)])
    assert best_overlap(table) == pytest.approx(iou[np.unique(t[t > 0]) - 1].max(1).mean())
    best = max(iou[range(4), order].sum() for order in permutations(range(4)))
    assert sum(iou[i, j] for j, i in match_objects(table).items()) == pytest.approx(best)


def test_degenerate_scenes():
    empty, one, split = np.zeros((1, 2, 3), int), np.ones((1, 2, 3), int), np.array([[[1, 1, 1], [2, 2, 2]]])
    assert np.isnan(fg_ari(overlaps(empty, one)))
    assert np.isnan(best_overlap(overlaps(empty, one)))
    assert fg_ari(overlaps(one, one)) == 1
    assert fg_ari(overlaps(one, split)) == 0
    assert fg_ari(overlaps(split, empty)) == 0
    assert best_overlap(overlaps(split, empty)) == 0
    assert match_objects(overlaps(split, empty)[0]) == {}


def test_resizing_is_nearest_neighbour():
    mask = np.random.default_rng(0).integers(0, 9, (5, 7), dtype=np.uint8)
    assert (resize_masks(mask, 11, 3) == np.array(Image.fromarray(mask).resize((3, 11), Image.NEAREST))).all()
