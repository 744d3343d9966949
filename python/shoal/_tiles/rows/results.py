"""What a function returns for a tile, and the whole arrays that take it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from shoal import _core
from shoal._tiles.out import PLAIN, Out

Array: TypeAlias = "np.ndarray[Any, Any]"
Form: TypeAlias = "type[Any]"
"""What holds a result's arrays: ndarray for a single one, a type of tuple, or NoneType."""


def unpack(result: Any, rows: int) -> tuple[Form, Sequence[Array]]:
    """Checks that `result` belongs to a tile of `rows`."""
    if result is None:
        return type(None), ()
    form, arrays = (type(result), result) if isinstance(result, tuple) else (np.ndarray, (result,))
    for each in arrays:
        if np.isscalar(each) or (type(each) in PLAIN and each.shape[:1] != (rows,)):
            raise ValueError(
                f"tiled: f returned the shape {np.shape(each)} for a tile of {rows} rows. "
                "It must return one row for each row that it gets."
            )
        if type(each) not in PLAIN:
            raise TypeError(
                "tiled: f must return a plain NumPy array or a tuple of those, "
                f"not a {type(each).__name__}."
            )
    return form, arrays


@dataclasses.dataclass
class Outputs:
    form: Form
    arrays: Sequence[Array]
    are_given: bool
    """If so, results are cast as a ufunc would. Otherwise they must all be like the first."""

    @classmethod
    def given(cls, out: Out, rows: int) -> Outputs:
        for each in out.arrays:
            if each.shape[:1] != (rows,):
                raise ValueError(f"tiled: out has the shape {each.shape}, but needs {rows} rows.")
        return cls(
            tuple if isinstance(out.given, tuple) else np.ndarray, out.arrays, are_given=True
        )

    @classmethod
    def like(
        cls, form: Form, first: Sequence[Array], rows: int, make: Callable[..., Array]
    ) -> Outputs:
        arrays = [make((rows, *each.shape[1:]), each.dtype) for each in first]
        kinds = [np.recarray if type(each) is np.recarray else np.ndarray for each in first]
        views = [a if type(a) is k else a.view(k) for a, k in zip(arrays, kinds, strict=True)]
        return cls(form, views, are_given=False)

    def result(self) -> Any:
        if self.form is np.ndarray:
            return self.arrays[0]
        if self.form is type(None):
            return None
        return getattr(self.form, "_make", tuple)(self.arrays)

    def store(
        self, begin: int, end: int, results: Sequence[Array], is_uncached: bool = False
    ) -> None:
        if len(results) != len(self.arrays):
            expected = "out holds" if self.are_given else "for the first tile it returned"
            raise ValueError(
                f"tiled: f returned {len(results)} arrays, but {expected} {len(self.arrays)}."
            )
        for array, result in zip(self.arrays, results, strict=True):
            if result.shape[1:] != array.shape[1:] or result.dtype != array.dtype:
                self._check_fit(array, result)
        if len(results) > 1:  # One may be a view of what another overwrites.
            results = [each if each.flags.owndata else each.copy() for each in results]
        for array, result in zip(self.arrays, results, strict=True):
            target = array[begin:end]
            if not (is_uncached and _core.store_uncached(target, result)):
                np.copyto(target, result)

    def _check_fit(self, array: Array, result: Array) -> None:
        found, wanted = (f"{each.dtype} rows of shape {each.shape[1:]}" for each in (result, array))
        if not self.are_given:
            raise ValueError(
                f"tiled: f returned {wanted} for the first tile, but {found} for another. "
                "If only the dtype depends on the values, pass an `out` that holds them all."
            )
        if result.shape[1:] != array.shape[1:]:
            raise ValueError(f"tiled: f returned {found}, but out has {wanted}.")
        if not np.can_cast(result.dtype, array.dtype, "same_kind"):
            raise TypeError(
                f"tiled: f returned {result.dtype}, which out of {array.dtype} cannot hold."
            )
