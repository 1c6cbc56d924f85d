"""The worlds of the graph benchmarks."""

SEEDS = range(2000, 2012)
"""Of the `random` worlds that are scored. The search was designed on seeds below 2000."""
MLP_SEEDS = (1000, 1001, 2003)
"""Of the worlds on which the slow peer runs. They are small ones, on which it is quickest."""
SCENES = 10_000
