"""Sizes that shoal measures unless the user fixes them."""

import operator
from typing import Any


def parse_size(called: str, name: str, value: Any) -> int | None:
    """None for "auto"."""
    problem = f'{called}: {name} must be "auto" or a positive integer, not {value!r}.'
    if isinstance(value, str):
        if value != "auto":
            raise ValueError(problem)
        return None
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(problem) from None
    if not 0 < size < 2**63:
        raise ValueError(problem)
    return size
