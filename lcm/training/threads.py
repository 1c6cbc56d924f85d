"""How many threads torch uses. When another program holds a core, they wait far longer than they work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

INTERVAL, CONFIRMATIONS = 25, 3
_PROBE_SECONDS = 0.008


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Throttle:
    """Falls back to one thread while that is clearly faster than `most`, and returns when it no longer is."""

    def __init__(self, most: int) -> None:
        self.most, self.steps, self.doubts = most, 0, 0

    def step(self) -> None:
        if self.most > 1 and (self.doubts or self.steps % INTERVAL == 0):
            better = 1 if _pace(1) > 1.5 * _pace(self.most) else self.most
            self.doubts = 0 if better == torch.get_num_threads() else self.doubts + 1
            if self.doubts == CONFIRMATIONS:
                torch.set_num_threads(better)
                self.doubts = 0
        self.steps += 1


def _pace(count: int) -> float:
    """Operations per second, of a size that torch shares among threads."""
    values, done = torch.empty(2**17), 0
    with threads(count):
        began = time.perf_counter()
        while (spent := time.perf_counter() - began) < _PROBE_SECONDS:
            values.fill_(1).exp_()
            done += 1
    return done / spent
