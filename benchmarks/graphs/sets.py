"""The worlds of the graph benchmarks."""

SEEDS = range(4000, 4012)
"""Of the `random` worlds that are scored. The search was designed on seeds below 4000."""
MLP_SEEDS = (1000, 1001, 2003)
"""Of the worlds on which the slow peer runs. They are small ones, on which it is quickest."""
SCENES = 10_000
WIDE = ("wide", SEEDS[0], 2_500)
"""The world, its seed and its scenes."""
