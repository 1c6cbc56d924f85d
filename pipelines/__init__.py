"""Storage, shards, Ray Data, Ray Train, inference, retraining and reports."""
