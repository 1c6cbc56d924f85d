"""Worlds with known compositional graphs. Nothing in the model imports them."""
