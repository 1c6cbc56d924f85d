"""A training run: its folder, its workers, and Ray Train around them."""
