"""The worlds of the graph benchmarks."""

SEEDS = range(5000, 5012)
"""Of the `random` worlds that are scored. The search was designed on seeds below 5000."""
MLP_SEEDS = (1000, 1001, 2003)
"""Of the worlds on which the slow peer runs. They are small ones, on which it is quickest."""
SCENES = 10_000
WIDE = ("wide", SEEDS[0], 2_500)
"""The world, its seed and its scenes."""
