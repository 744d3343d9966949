"""The argument `out` of `tiled`."""

from __future__ import annotations

from typing import Any

import numpy as np

PLAIN = (np.ndarray, np.memmap, np.recarray)
"""The types of arrays that are no more than their elements."""


class Out:
    def __init__(self, given: Any) -> None:
        self.given = given
        self.arrays: tuple[Any, ...] = tuple(given) if isinstance(given, tuple) else (given,)
        if not self.arrays:
            raise ValueError("tiled: out holds no array.")
        for each in self.arrays:
            if type(each) not in PLAIN:
                raise TypeError(
                    f"tiled: out must be a plain NumPy array, not {type(each).__name__}."
                )
            if not each.flags.writeable:
                raise ValueError("tiled: out is read-only.")

    def take(self, result: Any) -> Any:
        """Writes nothing unless all of `result` fits."""
        results = result if isinstance(result, tuple) else () if result is None else (result,)
        if len(results) != len(self.arrays):
            raise ValueError(
                f"tiled: f returned {len(results)} arrays, but out holds {len(self.arrays)}."
            )
        arrays = [_fitting(*pair) for pair in zip(results, self.arrays, strict=True)]
        for place, array in enumerate(arrays):
            if any(np.may_share_memory(array, each) for each in self.arrays[:place]):
                arrays[place] = array.copy()
        for target, array in zip(self.arrays, arrays, strict=True):
            # NumPy's own check for an overlap is not complete for arrays with one axis.
            is_in_the_way = array.strides != target.strides and np.may_share_memory(array, target)
            np.copyto(target, array.copy() if is_in_the_way else array)
        return self.given


def _fitting(result: Any, target: Any) -> Any:
    if type(result) not in PLAIN and not np.isscalar(result):
        raise TypeError(
            f"tiled: out can only take a plain NumPy array, not a {type(result).__name__}."
        )
    array = np.asarray(result)
    if array.shape != target.shape:
        raise ValueError(f"tiled: f returned the shape {array.shape}, but out has {target.shape}.")
    if not np.can_cast(array.dtype, target.dtype, "same_kind"):
        raise TypeError(
            f"tiled: f returned {array.dtype}, which out of {target.dtype} cannot hold."
        )
    return array
