"""Converters from the formats that users bring to shards."""
