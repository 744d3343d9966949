"""Predictions of a map, which may time a real pool."""
