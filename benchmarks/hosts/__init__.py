"""Training across two hosts, launched as on a real cluster."""
