"""Scheduled retraining into a registry of versions."""
