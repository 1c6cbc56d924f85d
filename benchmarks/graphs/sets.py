"""The worlds of the graph benchmarks."""

SEEDS = range(5000, 5012)
"""Of the `random` worlds that are scored. The search was designed on seeds below 5000."""
SCENES = 10_000
WIDE = ("wide", SEEDS[0], 2_500)
"""The world, its seed and its scenes."""
