"""With `by_rows`, the function itself is called on each tile."""
