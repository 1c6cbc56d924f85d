"""Runs that lose a worker, a node, their driver or their storage."""
