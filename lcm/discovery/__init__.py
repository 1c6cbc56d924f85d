"""The search for the graph, decided by held-out likelihood."""
