"""Checks of arguments that several calls take."""

import operator
import os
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


def encode_path(called: str, path: str | bytes | os.PathLike[str]) -> bytes:
    if b"\0" in (encoded := os.fsencode(path)):
        raise ValueError(f"{called}: the path holds a null byte.")
    return encoded
