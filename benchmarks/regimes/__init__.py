"""Graphs from several regimes and from interventions: simulated, and on the Causal Chamber."""
