"""Retraining across a change of regime."""
