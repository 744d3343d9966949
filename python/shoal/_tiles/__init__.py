"""Array work in pieces that stay in the cache."""
