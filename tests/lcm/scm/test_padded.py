from dataclasses import replace

import pytest
import torch

from lcm.distributed import SingleProcess
from lcm.scm.objective import Multipliers, structural_terms
from lcm.scm.padded import PaddedScenes
from lcm.settings import ObjectiveSettings


@pytest.fixture
def layouts(stacked):
    """Scenes of several sizes, an empty one and a gap among them, without and with rows for their empty slots."""
    scenes = stacked.scenes[torch.arange(40)].padded(5)
    scenes.count[0], scenes.labels[0], scenes.values[0], scenes.values[1, 0, 2] = 0, -1, torch.nan, torch.nan
    return scenes, PaddedScenes(**vars(scenes))


def test_empty_slots_change_no_term_and_no_gradient(stacked_model, layouts):
    g_z = stacked_model.g_z.to("cpu", torch.float64)
    structure = g_z.structure
    weights = [weight for each in structure.equations() for weight in each.mechanism.parameters()]
    weights = [each.requires_grad_() for each in (*weights, structure.relations[0].log_odds)]

    def results(scenes):
        table = g_z.table(scenes, dither=True)
        terms = structural_terms(structure, table, SingleProcess(), ObjectiveSettings(), Multipliers(1.0, 1.0), 0)
        return terms, torch.autograd.grad(sum(terms.values()), weights)

    torch.testing.assert_close(*map(results, layouts))


def test_empty_slots_change_no_recomposed_value(stacked_model, layouts):
    g_z = stacked_model.g_z.to("cpu", torch.float64)
    often = tuple(replace(each, log_odds=each.log_odds + 3) for each in g_z.structure.relations)  # So chains are long.
    g_z = replace(g_z, structure=replace(g_z.structure, relations=often))
    plain, padded = (g_z.recompose(scenes, (1,)).values for scenes in layouts)
    torch.testing.assert_close(padded, plain, equal_nan=True)
    assert (plain - layouts[0].values).nan_to_num().abs().max() > 1
