"""Scores of per-scene relations: directed F1, predicate ARI and calibration."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lcm.metrics.graphs import f1
from lcm.metrics.masks import adjusted_rand

BINS = 10
"""Equal bins of probability. The lowest is left out of the calibration error, as it holds nearly every pair."""


@dataclass
class Relations:
    """Counts of ordered pairs (subject, object), pooled over the scenes whose true relations are known."""

    scenes: int = 0
    found: int = 0
    true: int = 0
    shared: int = 0
    predicates: Counter[tuple[frozenset[str], frozenset[str]]] = field(default_factory=Counter)
    """The shared pairs, by their true and found predicates. A pair may have several."""
    calibration: NDArray[np.float64] = field(default_factory=lambda: np.zeros((3, BINS)))
    """Per bin: pairs, their summed probability, and the pairs that are related."""

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def count(
        self,
        triples: Iterable[Sequence[int]],
        probabilities: NDArray,
        truth: Sequence[Mapping[str, Any]],
        matches: Mapping[int, int],
    ) -> None:
        """Add a scene: its (subject, predicate, object) triples, pair probabilities [K, K], and true relations.

        `matches` maps found objects to true ones. A pair with an unmatched object is wrong, on either side.
        """
        true = _by_pair((each["subject"], each.get("predicate"), each["object"]) for each in truth)
        related = {
            (subject, cause): true[pair]
            for subject in matches
            for cause in matches
            if (pair := (matches[subject], matches[cause])) in true
        }
        found = _by_pair(triples)
        shared = found.keys() & related.keys()
        self.scenes += 1
        self.found += len(found)
        self.true += len(true)
        self.shared += len(shared)
        self.predicates.update((related[pair], found[pair]) for pair in shared)
        for subject, cause in np.argwhere(probabilities >= 1 / BINS).tolist():
            probability = float(probabilities[subject, cause])
            self.calibration[:, min(int(probability * BINS), BINS - 1)] += 1, probability, (subject, cause) in related

    def f1(self) -> float:
        """Directed F1, whatever the predicate."""
        return f1(self.shared, self.found, self.true) if self.scenes else np.nan

    def predicate_ari(self) -> float:
        """The adjusted Rand index of the predicates on the pairs that were found correctly; NaN with none."""
        true, found = {name for name, _ in self.predicates}, {index for _, index in self.predicates}
        table = [self.predicates[name, index] for name in true for index in found]
        return float(adjusted_rand(np.reshape(table, (len(true), len(found)))))

    def calibration_error(self) -> float:
        """The expected calibration error of the pairs given a probability of 0.1 or more; NaN with none."""
        pairs, expected, related = self.calibration
        return float(np.abs(expected - related).sum() / pairs.sum()) if pairs.any() else np.nan


def _by_pair(triples: Iterable[Sequence[Any]]) -> dict[tuple[int, int], frozenset[str]]:
    pairs: dict[tuple[int, int], frozenset[str]] = {}
    for subject, predicate, cause in triples:
        pairs[subject, cause] = pairs.get((subject, cause), frozenset()) | {str(predicate)}
    return pairs
