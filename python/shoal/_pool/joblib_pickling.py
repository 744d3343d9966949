"""Pickles tasks and their results as joblib's users expect."""

from __future__ import annotations

import mmap
import os
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from shoal._pool.arrays import address_of
from shoal._pool.pickling import Pickler

_UNSENT = "Could not pickle the task to send it to the workers"


class JoblibPickler(Pickler):
    """Its users catch PicklingError, and have workers write into memory-mapped files."""

    watches_tensors = False  # joblib's own backend copies them too.

    def dumps(self, value: object) -> tuple[bytes, list[memoryview]]:
        try:
            return super().dumps(value)
        except Exception as error:
            if str(error).startswith(_UNSENT):
                raise
            raise pickle.PicklingError(f"{_UNSENT}: {error!r}") from error

    def _has_module_of(self, function: object) -> bool:
        return False  # Its globals go along, as under joblib's own backend.

    def _reduce_array(self, array: Any) -> Any:
        return _reduce_mapped(array) or super()._reduce_array(array)


def return_mapped_files_by_name() -> None:
    """For a worker. Its results are pickled with multiprocessing's reducers."""
    ForkingPickler.register(np.memmap, lambda array: _reduce_mapped(array) or array.__reduce__())


def _reduce_mapped(array: Any) -> Any:
    """Nothing unless another process can map the same memory from a file."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
    if not is_mapped or whole.mode == "c" or array.size == 0:
        return None
    if whole.filename is None or not os.path.exists(whole.filename):
        return None
    offset = whole.offset + address_of(array) - address_of(whole)
    mode = "r+" if array.flags.writeable else "r"
    layout = (array.shape, array.dtype, offset, array.strides)
    return _view_of_file, (whole.filename, mode, type(array), *layout)


def _view_of_file(path: str, mode: Any, kind: Any, shape: Any, dtype: Any, *place: Any) -> Any:
    whole = np.memmap(path, np.uint8, mode)
    view = np.ndarray.__new__(kind, shape, dtype, whole, *place)
    if isinstance(view, np.memmap):
        view.__array_finalize__(whole)
    return view
