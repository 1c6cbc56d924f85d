from itertools import combinations, permutations, product

import numpy as np
import pytest
from sklearn.metrics import f1_score

from lcm.graph import Edge, Graph
from lcm.metrics.graphs import compare_graphs

NAMES = list("abcd")


def graph(*edges):
    return Graph(attributes=NAMES, edges=list(edges))


def relation(cause, effect, predicate):
    return Edge(cause=cause, effect=effect, scope="relation", predicate=predicate)


@pytest.mark.parametrize("seed", range(10))
def test_object_edges_against_adjacency_matrices(seed):
    generator = np.random.default_rng(seed)
    orders = [generator.permutation(4) for _ in range(2)]
    found, true = (np.tril(generator.random((4, 4)) < 0.6, -1)[order][:, order] for order in orders)
    comparison = compare_graphs(
        *(
            graph(*(Edge(cause=NAMES[j], effect=NAMES[i], scope="object") for i, j in np.argwhere(matrix)))
            for matrix in (found, true)
        )
    )
    assert comparison.f1("object") == pytest.approx(f1_score(true.ravel(), found.ravel(), zero_division=1))
    differing = [(found[i, j], found[j, i]) != (true[i, j], true[j, i]) for i, j in combinations(range(4), 2)]
    assert comparison.shd() == sum(differing)


@pytest.mark.parametrize("seed", range(10))
def test_predicates_are_matched_as_by_trying_every_assignment(seed):
    generator = np.random.default_rng(seed)
    found, true = generator.random((3, 16)) < 0.3, generator.random((3, 16)) < 0.3
    true[2] &= seed % 2 == 0
    pairs = list(product(NAMES, NAMES))
    comparison = compare_graphs(
        graph(*(relation(*pairs[j], f"r{r}") for r, j in np.argwhere(found))),
        graph(*(relation(*pairs[j], f"r{r}") for r, j in np.argwhere(true))),
    )
    orders = [list(order) for order in permutations(range(3))]
    assert comparison.f1("relation") == pytest.approx(max(f1_score(true.ravel(), found[o].ravel()) for o in orders))
    assert comparison.shd("relation") == min((found[order] != true).sum() for order in orders)


def test_a_split_predicate_is_credited_once():
    comparison = compare_graphs(graph(relation("a", "a", "r0"), relation("a", "a", "r1")), graph(relation(*"aa", "on")))
    assert (len(comparison.shared), len(comparison.extra), comparison.missing) == (1, 1, [])


def test_a_truth_without_predicates_ignores_them():
    found = graph(relation("a", "a", "r0"), relation("a", "a", "r1"), relation("a", "b", "r1"))
    assert compare_graphs(found, graph(relation("a", "a", None), relation("a", "b", None))).f1() == 1


def test_an_unoriented_edge_counts_as_listed():
    true = graph(Edge(cause="a", effect="b", scope="object"))
    assert compare_graphs(graph(Edge(cause="a", effect="b", scope="object", oriented=False)), true).f1() == 1
    assert compare_graphs(graph(Edge(cause="b", effect="a", scope="object", oriented=False)), true).f1() == 0


def test_empty_graphs_agree():
    comparison = compare_graphs(graph(), graph())
    assert (comparison.f1("scene"), comparison.shd()) == (1, 0)
