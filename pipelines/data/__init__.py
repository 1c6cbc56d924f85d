"""From shards to batches of `lcm.data.scenes.Scenes`, on Ray Data."""
