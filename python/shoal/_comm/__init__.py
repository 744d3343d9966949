"""Groups and their background calls."""
