"""The worlds of the graph benchmarks."""

SEEDS = range(2000, 2012)
"""Of the `random` worlds that are scored. The search was designed on seeds below 2000."""
MLP_SEEDS = range(1000, 1003)
"""Of the worlds on which the slow peer runs."""
SCENES = 10_000
