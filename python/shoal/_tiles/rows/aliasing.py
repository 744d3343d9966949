"""Whether an output gets in the way of an input."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal._pool.values.arrays import address_of
from shoal._tiles.rows.results import Array

_MOST_WORK: Any = 10_000  # NumPy's stubs know only its two named values.


def is_overwritten_early(array: Array, out: Array) -> bool:
    """Whether writing some rows of `out` may change other rows of `array`."""
    if not np.may_share_memory(array, out):
        return False
    (low, high), (out_low, out_high) = _bounds_of_first_row(array), _bounds_of_first_row(out)
    step = array.strides[0]
    if step == out.strides[0] and max(high, out_high) - min(low, out_low) <= abs(step):
        return False
    is_same = (low, high, array.shape, array.strides) == (out_low, out_high, out.shape, out.strides)
    if is_same and array.flags.f_contiguous:
        return False
    try:
        return bool(np.shares_memory(array, out, max_work=_MOST_WORK))
    except RuntimeError:  # NumPy finds it too hard.
        return True


def _bounds_of_first_row(array: Array) -> tuple[int, int]:
    start = address_of(array)
    reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)][1:]
    low = start + sum(each for each in reaches if each < 0)
    return low, start + sum(each for each in reaches if each > 0) + array.itemsize
