"""Tells the core's encoder how to write the instances of each class that it meets."""

from __future__ import annotations

import copyreg
import enum
import pickle
import sys

from shoal._pool.values.pickling import Pickler

_HOOKS = (
    "__reduce_ex__",
    "__reduce__",
    "__getstate__",
    "__setstate__",
    "__getnewargs__",
    "__getnewargs_ex__",
    "__getattr__",
    "__getattribute__",
    "__class__",
)
_IMMUTABLE = {("datetime", "timezone"), ("zoneinfo", "ZoneInfo"), ("re", "Pattern")}


class Way(enum.IntEnum):
    """How the instances of a class are written."""

    PLAIN = 0
    """As the class and the `__dict__`."""
    REDUCE = 1
    """By their own `__reduce_ex__`."""
    PICKLER = 2
    """By `Pickler.reduce`."""
    DEFINITION = 3
    """By `Pickler.pickle_alone`, once for each job."""
    IMMUTABLE = 4
    """The same, but only those that recur."""
    ARRAY = 5
    SCALAR = 6
    BUFFER = 7


def way_of(pickler: Pickler, value: object) -> int:
    """For all instances of this value's class."""
    kind = type(value)
    if issubclass(kind, type | enum.Enum):
        return Way.DEFINITION.value
    if kind is pickle.PickleBuffer:
        return Way.BUFFER.value
    if kind in pickler.dispatch_table:
        is_immutable = (kind.__module__, kind.__name__) in _IMMUTABLE
        return (Way.IMMUTABLE if is_immutable else Way.PICKLER).value
    if (way := _way_of_library(kind)) is not None:
        return way.value
    if pickler.may_override(kind):
        return Way.PICKLER.value
    return (Way.PLAIN if _is_plain(value) else Way.REDUCE).value


def _way_of_library(kind: type) -> Way | None:
    if (kind.__module__, kind.__name__) in _IMMUTABLE:
        return Way.IMMUTABLE
    if (numpy := sys.modules.get("numpy")) is None or not kind.__module__.startswith("numpy"):
        return None
    if kind is numpy.ndarray:
        return Way.ARRAY
    if issubclass(kind, numpy.dtype) and kind is not type(numpy.dtype("V")):  # Fields are mutable.
        return Way.IMMUTABLE
    is_number = issubclass(kind, numpy.number | numpy.bool_) and kind is not numpy.timedelta64
    return Way.SCALAR if is_number else None


def _is_plain(value: object) -> bool:
    *own, _ = type(value).__mro__
    if any(hook in vars(each) for each in own for hook in _HOOKS) or not hasattr(value, "__dict__"):
        return False
    if copyreg._slotnames(type(value)):  # type: ignore[attr-defined]
        return False
    # It raises for a class that has a state in C.
    return object.__reduce_ex__(value, 5)[3:] == (None, None)
