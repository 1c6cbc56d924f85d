from dataclasses import replace

import networkx as nx
import pytest
import torch

from lcm.scm.jacobian import cyclicity
from lcm.scm.likelihood import log_likelihood
from lcm.scm.model import links_of
from lcm.scm.sampling import abduct, compose, exogenous, realise


@pytest.fixture
def related(stacked, stacked_model):
    """g_z in float64, and a scene of three objects with two relations."""
    g_z = stacked_model.g_z.to("cpu", torch.float64)
    index = next(index for index, truth in enumerate(stacked.truths) if len(truth["relations"]) == 2)
    scene = stacked.scenes[index : index + 1]
    triples = g_z.explain(scene).triples
    assert len(triples.scene) == 2
    return g_z, scene, triples


def test_the_jacobian_is_autograds_and_keeps_volume(related):
    g_z, scene, triples = related
    table = g_z.table(scene)

    def inverse(flat):
        light, values = flat[:1], flat[1:].view(3, 4).T
        coded = torch.cat([values, light.expand(1, 3), table.coded[-1:]])
        shift = exogenous(g_z.structure, replace(table, coded=coded), links_of(table, triples))
        return torch.cat([light, shift.T.flatten()])

    expected = torch.autograd.functional.jacobian(inverse, torch.cat([table.coded[4, :1], table.coded[:4].T.flatten()]))
    torch.testing.assert_close(g_z.jacobian(scene, triples)[0], expected)
    assert (expected - torch.eye(13)).count_nonzero() >= 13
    assert torch.linalg.slogdet(expected).logabsdet.item() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(("back", "forth"), [(exogenous, compose), (abduct, realise)])
def test_g_z_inverts_its_inverse(stacked, stacked_model, back, forth):
    g_z, scenes = stacked_model.g_z.to("cpu", torch.float64), stacked.scenes[:200]
    table = g_z.table(scenes)
    links = links_of(table, g_z.explain(scenes).triples)
    blank = g_z.table(replace(scenes, values=torch.full_like(scenes.values, torch.nan)))
    found = forth(g_z.structure, blank, links, back(g_z.structure, table, links))
    torch.testing.assert_close(found, table.coded[:4], atol=1e-6, rtol=0)


def test_the_likelihood_with_relations_is_normalised(stacked_model):
    """Under the model, the mean ratio of any other density to its own is 1; take the one without relations."""
    g_z = stacked_model.g_z.to("cpu", torch.float64)
    table = g_z.table(stacked_model.sample(20_000, labels=["box", "ball"]).objects)
    ratio = log_likelihood(replace(g_z.structure, relations=()), table) - log_likelihood(g_z.structure, table)
    assert ratio.exp().mean().item() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("seed", range(8))
def test_cyclicity_is_the_sum_of_the_components_spectral_radii(seed):
    generator = torch.Generator().manual_seed(seed)
    mask = (torch.rand(9, 9, generator=generator) < 0.22) & ~torch.eye(9, dtype=torch.bool)
    strength = ((0.1 + torch.rand(9, 9, generator=generator, dtype=torch.float64)) * mask).requires_grad_()
    components = [list(each) for each in nx.strongly_connected_components(nx.DiGraph(mask.numpy())) if len(each) > 1]
    expected = sum(
        (torch.linalg.eigvals(strength[each][:, each]).real.max() for each in components), 0 * strength.sum()
    )
    found = cyclicity(strength)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(h, strength)[0] * mask for h in (found, expected)))


def test_a_long_chain_has_no_cyclicity_at_all():
    assert cyclicity(torch.ones(31).diag(-1) + 1e-5).item() == 0
