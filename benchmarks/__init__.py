"""Measurements and long proofs. Run each from the repository root: `python -m benchmarks.NAME.run`."""
