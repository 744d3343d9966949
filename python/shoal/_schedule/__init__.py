"""Schedules and their pictures, from a pool or from a plan."""
