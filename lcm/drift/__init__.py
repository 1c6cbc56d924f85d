"""Whether a model's mechanisms changed along a sequence of batches: residuals, a two-sample test, and change points."""
