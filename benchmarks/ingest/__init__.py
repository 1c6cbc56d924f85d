"""Reading shards: our reader beside the stock ones, and streaming at ten times the size."""
