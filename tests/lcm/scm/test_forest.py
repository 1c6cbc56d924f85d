from itertools import product

import networkx as nx
import pytest
import torch

from lcm.scm.forest import Pairs, break_cycles, marginals
from lcm.scm.model import assert_triples


def enumerate_forests(log_weights):
    """Every acyclic choice of parent and predicate, from log weights [R, K, K]."""
    predicates, count, _ = log_weights.shape
    choices = [[None, *((q, r) for q in range(count) if q != p for r in range(predicates))] for p in range(count)]
    totals, used = [], []
    for forest in product(*choices):
        links = [(link[1], p, link[0]) for p, link in enumerate(forest) if link]
        if nx.is_directed_acyclic_graph(nx.DiGraph(link[1:] for link in links)):
            used.append(torch.zeros_like(log_weights))
            for link in links:
                used[-1][link] = 1
            totals.append((used[-1] * log_weights).sum())
    totals = torch.stack(totals)
    return totals.logsumexp(0), (totals.softmax(0)[:, None, None, None] * torch.stack(used)).sum(0)


@pytest.mark.parametrize("spread", [1.0, 10.0, 70.0])
def test_sum_and_posterior_equal_those_of_enumeration(spread):
    count = torch.tensor([3, 1, 4, 0, 2, 3])
    pairs = Pairs(count)
    dense = spread * torch.randn(2, 13, 13, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
    total, posterior = marginals(pairs, dense[:, pairs.subject, pairs.object].masked_fill(~pairs.distinct, -torch.inf))
    found = torch.zeros_like(dense)
    found[:, pairs.subject, pairs.object] = posterior
    for scene, (end, size) in enumerate(zip(count.cumsum(0), count, strict=True)):
        own = slice(end - size, end)
        expected, chances = enumerate_forests(dense[:, own, own])
        torch.testing.assert_close(total[scene], expected)
        torch.testing.assert_close(found[:, own, own], chances)


def test_turning_exchanges_subject_and_object():
    pairs = Pairs(torch.tensor([2, 3, 2]))
    assert torch.equal(pairs.turned(10 * pairs.subject + pairs.object), 10 * pairs.object + pairs.subject)


def test_breaking_cycles_removes_the_weakest_edge_of_a_cycle_only():
    strength = torch.zeros(1, 4, 4)
    strength[0, [1, 2, 0, 3], [0, 1, 2, 0]] = torch.tensor([0.9, 0.5, 0.7, 0.1])
    assert break_cycles(strength)[0].nonzero().tolist() == [[0, 2], [1, 0], [3, 0]]


def test_asserted_triples_are_acyclic_across_forests():
    chances = (8 * torch.randn(200, 5, 5, 3, generator=torch.Generator().manual_seed(2))).softmax(2)
    chances = chances * (1 - torch.eye(5))[..., None] * torch.tensor([0.5, 0.5, 1.0])
    triples = assert_triples(chances, [[0, 1], [2]])
    assert len(triples.scene) > 600
    for scene in range(200):
        its = triples.scene == scene
        edges = zip(triples.object[its].tolist(), triples.subject[its].tolist(), strict=True)
        assert nx.is_directed_acyclic_graph(nx.DiGraph(edges))
