"""New scenes from a model: samples, scenes composed to order, and counterfactual edits."""
