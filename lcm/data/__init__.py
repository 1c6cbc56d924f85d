"""Scenes as tensors, their schema, and where they come from. Only `scenes`, `sources` and `subsample` import torch."""
