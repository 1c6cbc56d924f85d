"""From shards to batches of `lcm.scenes.Scenes`, on Ray Data."""
