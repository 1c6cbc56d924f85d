"""Scores of a model against the truth: `measure` tallies a batch, tallies add up, and `score` reads the total."""

from lcm.metrics.scores import score
from lcm.metrics.tally import Tally, measure

__all__ = ["Tally", "measure", "score"]
