import torch

from lcm.training import threads


def test_threads_are_given_up_under_lasting_contention_and_taken_back_after_it(monkeypatch):
    def counts(shared_pace, steps):
        monkeypatch.setattr(threads, "_pace", lambda count: 100 if count == 1 else shared_pace)
        return [throttle.step() or torch.get_num_threads() for _ in range(steps)]

    with threads.threads(2):
        throttle = threads.Throttle(2)
        assert counts(10, 2) + counts(150, 23) == [2] * 25  # a hiccup changes nothing
        assert counts(10, 25) == [2, 2] + [1] * 23
        assert counts(150, 4) == [1, 1, 2, 2]
