"""Graph recovery from attributes, beside published methods."""
