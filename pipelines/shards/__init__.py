"""WebDataset shards: finding, reading, decoding and writing them. Only `publish` needs Ray."""
