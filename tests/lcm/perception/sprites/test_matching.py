import pytest
import torch
from scipy.optimize import linear_sum_assignment

from lcm.perception.sprites.matching import match_labels


@pytest.mark.parametrize(("slots", "listed"), [(4, 4), (10, 10), (3, 5), (6, 2)])
@pytest.mark.parametrize("sureness", [0.1, 3.0])
def test_labels_are_matched_nearly_as_well_as_by_the_hungarian_method(slots, listed, sureness):
    generator = torch.Generator().manual_seed(slots)
    scores = (sureness * torch.randn(200, slots, 7, generator=generator)).log_softmax(-1)
    present = torch.arange(slots) < torch.randint(slots + 1, (200, 1), generator=generator)
    labels = torch.randint(-1, 7, (200, listed), generator=generator)
    matched = match_labels(scores, present, labels)
    lost = gained = 0
    for its_scores, shown, bag, given in zip(scores, present, labels, matched, strict=True):
        bag = bag[bag >= 0]
        table = its_scores[shown][:, bag]
        assert given.sum() == min(table.shape)
        assert (given.sum(1) <= shown).all()
        assert (given.sum(0) <= bag.bincount(minlength=7)).all()
        best = table[linear_sum_assignment(table, maximize=True)].sum()
        lost += best - (given * its_scores).sum()
        gained += best - table.mean().nan_to_num() * min(table.shape)
    assert lost < 0.02 * gained
