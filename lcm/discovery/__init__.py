"""Graph discovery: a gradient learner proposes an order, and a greedy search decides by held-out likelihood."""
