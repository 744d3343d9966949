"""Notices in a worker that a function changes its own copy of what it is bound to."""

from __future__ import annotations

import contextlib
import pickle
import types
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from shoal._pool.interrupts import ignoring_errors
from shoal._pool.values.arrays import is_shared
from shoal._tiles import known
from shoal._tiles.reach import survey

# From here on, a look after each stretch would take too long.
_LARGE_BYTES = 1 << 20


class _Digest:
    def __init__(self) -> None:
        self.checksum = self.size = 0

    def write(self, data: Any) -> None:
        data = pickle.PickleBuffer(data).raw()
        self.checksum = zlib.crc32(data, self.checksum)
        self.size += len(data)


class _Describer(pickle.Pickler):
    """Its pickles only tell values apart. Of a definition, they hold the name."""

    def __init__(self, *, skips_large_arrays: bool) -> None:
        self.digest = _Digest()
        self.generators: list[object] = []
        self._skips_large_arrays = skips_large_arrays
        super().__init__(self.digest, 5)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType | types.ModuleType):
            return NotImplemented if value is str else (str, (getattr(value, "__name__", ""),))
        if known.is_global_generator(value):
            return str, ()
        if known.is_generator(value):
            self.generators.append(value)
        if self._skips_large_arrays and isinstance(value, np.ndarray):
            is_skipped = value.nbytes >= _LARGE_BYTES or is_shared(value)
            return (str, ()) if is_skipped else NotImplemented
        return NotImplemented

    def describe(self, value: object) -> int | None:
        with ignoring_errors():
            self.dump(value)
            return self.digest.checksum
        return None


def fingerprint(value: object) -> int | None:
    """None if it cannot be pickled."""
    return _Describer(skips_large_arrays=False).describe(value)


class Watch:
    def __init__(self, function: object) -> None:
        reach = survey(function)
        self._function, self._own_generators = function, reach.generators
        arrays = [x for x in reach.arrays if type(x) is np.ndarray and not is_shared(x)]
        arrays = [] if reach.is_pure else [each for each in arrays if each.flags.writeable]
        self._locked = [each for each in arrays if each.nbytes >= _LARGE_BYTES]
        self._objects = [] if reach.is_pure else reach.mutable_objects()
        self._variables = [
            (x, name) for x, name, _ in reach.variables if name in reach.stored_names
        ]
        self._generators: list[object] = []
        for each in reach.mutable_objects():  # Those of other libraries may hold one.
            (describer := _Describer(skips_large_arrays=True)).describe(each)
            self._generators += describer.generators
        self._arrays = [each for each in arrays if each.nbytes < _LARGE_BYTES]
        self._stretches = self._object_bytes = 0

    def _state(self) -> dict[str, int | None]:
        found = {
            "draws from a generator of random numbers": fingerprint(self._generators),
            "changes an array": fingerprint(self._arrays),
        }
        # What changes only in the first stretch is a cache.
        is_due = self._object_bytes < _LARGE_BYTES or self._stretches.bit_count() == 1
        if self._stretches > 0 and is_due:
            values = [(x if type(x) is dict else vars(x)).get(name) for x, name in self._variables]
            describer = _Describer(skips_large_arrays=True)
            found["keeps changing an object"] = describer.describe([self._objects, values])
            self._object_bytes = describer.digest.size
        return found

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        before = self._state()
        try:
            for each in self._locked:
                each.flags.writeable = False
            yield
        finally:
            for each in sorted(self._locked, key=lambda array: array.base is not None):
                with contextlib.suppress(ValueError):  # NumPy cannot tell for all owners.
                    each.flags.writeable = True
        after = self._state()
        if self._stretches == 0:  # One that it has made and kept may be the same in all workers.
            before["keeps a new generator of random numbers"] = len(self._own_generators)
            after["keeps a new generator of random numbers"] = len(
                survey(self._function).generators
            )
        self._stretches += 1
        for deed in before.keys() & after.keys():
            if before[deed] != after[deed]:
                raise ValueError(
                    f"tiled: f {deed} that is bound to it, of which a pool's workers have only "
                    "copies. Make that inside f, use a shared_array, or leave out the pool."
                )
