"""Runs from pixels: every world and supervision mode, outside data, and Slot Attention as the peer."""
