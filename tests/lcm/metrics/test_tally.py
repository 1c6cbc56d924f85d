from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import f_oneway, rankdata, spearmanr
from sklearn.metrics import adjusted_rand_score, f1_score

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.graph import Edge, Graph
from lcm.inference import Inference, Triples
from lcm.metrics import Tally, attributes, measure, score
from lcm.metrics.attributes import Column, association

S, K = 40, 3
FOUND = Schema(supervision="labels", attributes=(Attribute(name="x"), Attribute(name="z0"), Attribute(name="z1")))
GRAPH = Graph(attributes=["x", "z0", "z1"], edges=[Edge(cause="x", effect="z1", scope="object")])
TRUE_GRAPH = Graph(attributes=["x", "size"], edges=[Edge(cause="x", effect="size", scope="object")])


class Case:
    """Noisy inferences, whose slot i holds the true object `order[scene, i]`."""

    def __init__(self):
        generator = np.random.default_rng(0)
        self.order = generator.permuted(np.tile(np.arange(K), (S, 1)), axis=1)
        self.true = generator.normal(size=(S, K, 2))
        x, size = self.true.transpose(2, 0, 1)
        self.values = np.stack([x, 0 * x, -size], -1) + 0.5 * generator.normal(size=(S, K, 3))
        below = np.tri(K, k=-1)
        self.true_predicates = generator.integers(0, 3, (S, K, K)) * below.astype(int)
        self.probabilities = generator.random((S, K, K)) * (1 - np.eye(K))
        self.predicates = np.where(generator.random((S, K, K)) < 0.8, self.true_predicates, 0) % 2

    def truth(self, scene):
        order = self.order[scene].tolist()
        objects = [dict(zip(["x", "size"], self.true[scene, order.index(i)], strict=True)) for i in range(K)]
        relations = [
            {"subject": order[p], "predicate": f"p{self.true_predicates[scene, p, q]}", "object": order[q]}
            for p, q in np.argwhere(self.true_predicates[scene])
        ]
        return {"objects": [{"attributes": values} for values in objects], "relations": relations}

    def inference(self, rows):
        n = len(rows)
        scene, subject, cause = torch.tensor(np.argwhere(self.probabilities[rows] > 0.5)).T
        predicate = torch.tensor(self.predicates[rows])[scene, subject, cause]
        objects = Scenes(
            identity=torch.tensor(rows) * 7 % S,
            count=torch.full((n,), K),
            labels=torch.zeros(n, K, dtype=torch.int64),
            values=torch.tensor(self.values[rows]),
            scene_values=torch.zeros(n, 0),
        )
        return Inference(
            objects,
            Triples(scene, subject, predicate, cause, torch.ones(len(scene))),
            torch.tensor(self.probabilities[rows])[..., None].expand(-1, -1, -1, 2) / 2,
            nll=torch.full((n,), 6.0),
            masks=torch.arange(K + 1, dtype=torch.uint8).expand(n, 2, -1),
            reconstruction=torch.full((n, 2, K + 1, 3), 0.5),
        )

    def tally(self, rows):
        masks = [np.tile(np.repeat([0, *self.order[row] + 1], 3), (5, 1)) for row in rows]
        images = torch.full((len(rows), 2, K + 1, 3), 255, dtype=torch.uint8)
        return measure(self.inference(rows), FOUND, [self.truth(row) for row in rows], masks, images)


@pytest.fixture(scope="module")
def case():
    return Case()


def test_scores_agree_with_independent_oracles(case):
    scores = score(case.tally(range(S)), GRAPH, TRUE_GRAPH)
    related, asserted = case.true_predicates > 0, case.probabilities > 0.5
    both = related & asserted
    assert scores["f1_per_scene"] == pytest.approx(f1_score(related.ravel(), asserted.ravel()))
    assert scores["predicate_ari"] == pytest.approx(
        adjusted_rand_score(case.true_predicates[both], case.predicates[both])
    )
    correlations = [spearmanr(case.values[..., i].ravel(), case.true[..., j].ravel())[0] for i, j in [(0, 0), (2, 1)]]
    assert scores["mcc"] == pytest.approx(np.abs(correlations).mean())
    bins = [np.floor(case.probabilities * 10) == index for index in range(1, 10)]
    gaps = [abs(case.probabilities[inside].mean() - related[inside].mean()) for inside in bins]
    assert scores["ece"] == pytest.approx(np.average(gaps, weights=[inside.sum() for inside in bins]))
    exact = {"scenes": S, "nll": 2, "mse": 0.25, "fg_ari": 1, "mbo": 1, "f1_object": 1, "shd": 0}
    assert {name: scores[name] for name in exact} == pytest.approx(exact)


def test_tallies_add_up_in_any_order_within_a_bounded_sample(case, monkeypatch):
    monkeypatch.setattr(attributes, "SAMPLE_SIZE", 50)
    whole = Tally() + case.tally(range(S))
    parts = case.tally(range(25, S)) + case.tally(range(3)) + Tally() + case.tally(range(3, 25))
    assert len(parts.attributes.priority) <= 50 + K
    assert score(parts, GRAPH, TRUE_GRAPH) == pytest.approx(score(whole, GRAPH, TRUE_GRAPH))


def test_what_cannot_be_measured_is_absent(case):
    inference, truths = case.inference(range(S)), [case.truth(row) for row in range(S)]
    assert set(score(measure(inference, FOUND), GRAPH)) == {"scenes", "nll"}
    assert set(score(measure(inference, FOUND, truths), GRAPH)) == {"scenes", "nll"}
    given = replace(inference, masks=None)
    assert "f1_per_scene" in score(measure(given, FOUND, truths), GRAPH)
    assert "f1_per_scene" not in score(measure(given, FOUND, [{"objects": t["objects"]} for t in truths]), GRAPH)
    assert score(Tally(), GRAPH) == {"scenes": 0}


def test_an_object_that_was_not_found_loses_its_relations(case):
    inference = case.inference(range(S))
    masks = [np.tile([0, *case.order[row] + 1], (2, 1)) for row in range(S)]
    blind = replace(inference, masks=torch.zeros_like(inference.masks))
    assert score(measure(blind, FOUND, [case.truth(row) for row in range(S)], masks), GRAPH)["f1_per_scene"] == 0


def test_association_with_words():
    generator = np.random.default_rng(0)
    words = generator.integers(0, 3, 200).astype(float)
    numbers = (words == 1) + generator.normal(size=200)
    f = f_oneway(*(rankdata(numbers)[words == word] for word in range(3))).statistic
    assert association(Column(numbers), Column(words, True)) ** 2 == pytest.approx(2 * f / (2 * f + 197))
    assert association(Column(words, True), Column((words + 1) % 3, True)) == pytest.approx(1)
    assert association(Column(numbers), Column(np.ones(200))) == 0
