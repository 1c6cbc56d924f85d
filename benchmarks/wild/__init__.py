"""Worlds outside the class of sums of splines, and worlds with a hidden cause."""
