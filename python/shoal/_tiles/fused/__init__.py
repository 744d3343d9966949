"""By default, the function is recorded once, and its steps are replayed on each tile."""
