"""Pickles tasks and their results as joblib's users expect."""

from __future__ import annotations

import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from shoal._pool.interrupts import is_interruption
from shoal._pool.joblib.large_arrays import LargeArrays
from shoal._pool.values.arrays import is_shared, reduce_mapped
from shoal._pool.values.definitions import Definitions
from shoal._pool.values.pickling import Pickler

_UNSENT = "Could not pickle the task to send it to the workers"


class JoblibPickler(Pickler):
    """Its users catch PicklingError, and have workers write into memory-mapped files."""

    watches_tensors = False  # joblib's own backend copies them too.

    def __init__(self, large_arrays: LargeArrays, definitions: Definitions) -> None:
        super().__init__(definitions)
        self._large_arrays = large_arrays

    def dumps(self, value: object) -> tuple[bytes, list[memoryview]]:
        try:
            return super().dumps(value)
        except Exception as error:
            if is_interruption(error) or str(error).startswith(_UNSENT):
                raise
            raise pickle.PicklingError(f"{_UNSENT}: {error!r}") from error

    def _has_module_of(self, function: object) -> bool:
        return False  # Its globals go along, as under joblib's own backend.

    def _reduce_array(self, array: Any) -> Any:
        if mapped := reduce_mapped(array):
            if self.keep_here is not None and array.flags.writeable:
                self.keep_here("a mapped file that it may write to")
            return mapped
        if is_shared(array) or (stored := self._large_arrays.find(array)) is None:
            return super()._reduce_array(array)
        self._out_of_band.add(stand_in := pickle.PickleBuffer(bytearray()), stored.buffer)
        return stored.rebuild, (stand_in, *stored.layout)


def return_mapped_files_by_name() -> None:
    """For a worker. Its results are pickled with multiprocessing's reducers."""
    ForkingPickler.register(np.memmap, lambda array: reduce_mapped(array) or array.__reduce__())
