"""Arrays whose dtype the core does not know, which calls that only move data take as bytes."""

from __future__ import annotations

import functools
import zlib
from typing import Any

from shoal._base.arrays import check_plain


def _layout(dtype: Any) -> object:
    """The same for dtypes that are equal, however they were written."""
    if dtype.subdtype is not None:
        return _layout(dtype.base), dtype.shape
    if dtype.names is None:
        return dtype.str, dtype.name
    fields = [(name, *dtype.fields[name][:2]) for name in dtype.names]
    return [(name, _layout(kind), offset) for name, kind, offset in fields], dtype.itemsize


@functools.lru_cache(maxsize=256)
def _hash_of(dtype: Any) -> int:
    return zlib.crc32(ascii(_layout(dtype)).encode())


def _leaves_out_fields(x: Any) -> bool:
    """Such as `table[["x", "z"]]`, whose items still span the other fields."""
    whole = x.base.dtype if hasattr(x.base, "dtype") else x.dtype
    if x.dtype.names is None or whole.names is None or whole == x.dtype:
        return False
    inner = [kind.base for kind, *_ in whole.fields.values()]
    has_gaps = sum(x.dtype[name].itemsize for name in x.dtype.names) < x.dtype.itemsize
    return has_gaps and x.dtype not in inner


def type_hash(called: str, x: Any, written: bool) -> int:
    """For the core, which compares it between ranks."""
    check_plain(called, x)
    if x.dtype.hasobject:
        raise TypeError(
            f"{called}: arrays of dtype {x.dtype} are not supported, since they hold Python "
            "objects. Use broadcast_object, all_gather_object or send_object."
        )
    if written and _leaves_out_fields(x):
        raise ValueError(
            f"{called}: the output is a view of only some fields, and the others would be "
            "overwritten. Use numpy.lib.recfunctions.repack_fields(x) on all ranks."
        )
    return _hash_of(x.dtype)
