"""Adding a model's scores to a corpus, shard by shard, in a job that can be resumed."""
