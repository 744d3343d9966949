"""`DataParallel.shard`: one copy of the weights and the optimizer's state for a node's ranks."""
