"""Kinds of value that need care on their way to a worker."""
