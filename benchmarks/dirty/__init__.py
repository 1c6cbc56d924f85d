"""Graphs from spoilt tables beside those from clean ones."""
