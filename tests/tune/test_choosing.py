import math
from unittest.mock import Mock

import pytest

from lcm.graph import Edge, Graph
from pipelines.training.placement import Node, Plan
from tune.capacity import share
from tune.ledger import TrialRecord, ranked
from tune.objective import objective
from tune.report import edge_frequencies
from tune.steering import Median
from tune.trial import is_cyclic


def graph(*edges):
    made = [Edge(cause=c, effect=e, scope="relation" if p else "object", predicate=p) for c, e, p in edges]
    return Graph(attributes=list("abc"), edges=made)


def test_from_pixels_no_likelihood_counts_once_encoders_differ():
    searched, final = {"nll": 2.0}, {"nll": -50.0, "mse": 0.01, "recomposition": 1.0}
    assert objective(searched, final, images=False, one_encoder=False) == -50
    assert objective(searched, final, images=True, one_encoder=True) == pytest.approx(2 + math.log(0.01))
    assert objective(searched, final, images=True, one_encoder=False) == pytest.approx(math.log(0.01))
    assert math.isnan(objective(searched, {"nll": -math.inf}, images=False, one_encoder=False))


def test_only_a_completed_trial_can_win():
    statuses = ["cyclic", "diverged", "stopped", "failed", "running", "completed", "completed"]
    trials = [TrialRecord(trial=n, changes={}, status=s, objective=n) for n, s in enumerate(statuses)]
    trials[5].withheld = True
    assert [trial.trial for trial in ranked(trials)] == [6, 5]


def test_a_cycle_is_one_of_object_edges():
    assert is_cyclic(graph(("a", "b", None), ("b", "c", None), ("c", "a", None)))
    assert not is_cyclic(graph(("a", "b", None), ("b", "a", "r0"), ("a", "a", "r0")))


def test_a_trial_is_stopped_only_if_it_clearly_trails_enough_others():
    def stopped(interim, peers):
        earlier = [TrialRecord(trial=n, changes={}, status="completed", interim=peer) for n, peer in enumerate(peers)]
        rule = Median(earlier[1:], margin=0.01)
        assert rule.on_trial_result(None, Mock(), {"status": "running", "interim": peers[0]}) == "CONTINUE"
        return rule.on_trial_result(None, Mock(), {"status": "running", "interim": interim}) == "STOP"

    assert stopped(1.115, [1.1, 1.0, 5.0])
    assert not stopped(1.105, [1.1, 1.0, 5.0])
    assert not stopped(9.0, [1.0, 1.1])


def test_edges_are_counted_across_renamed_predicates():
    best = graph(("a", "b", None), ("a", "a", "r0"), ("b", "b", "r1"))
    other = graph(("b", "a", None), ("a", "a", "r1"), ("b", "b", "r0"))
    found = {
        (f.edge.cause, f.edge.effect, f.edge.predicate): (f.count, f.in_best) for f in edge_frequencies([best, other])
    }
    assert found == {
        ("a", "a", "r0"): (2, True),
        ("b", "b", "r1"): (2, True),
        ("a", "b", None): (1, True),
        ("b", "a", None): (1, False),
    }


@pytest.mark.parametrize(
    ("workers", "gpus", "pool", "wanted", "trials", "threads"),
    [
        (1, 0, [Node(8)], 16, 8, 1),
        (1, 0, [Node(8)], 2, 2, 4),
        (2, 0, [Node(3, count=2)], 16, 3, 1),
        (3, 0, [Node(2)], 16, 1, 1),
        (1, 1, [Node(16), Node(4, 1, 3)], 16, 3, 4),
        (2, 1, [Node(16), Node(4, 1, 3)], 16, 1, 4),
        (1, 1, [Node(2, 4)], 16, 2, 1),
    ],
)
def test_no_more_trials_start_than_fit(workers, gpus, pool, wanted, trials, threads):
    room = share(Plan(workers, workers, 4, gpus, 4), pool, wanted)
    assert (room.trials, room.plan.threads) == (trials, threads)
    assert ("CPU" in room.resources) == (workers == 1)
