"""Collectives on plain numbers, whose results are those of Python's own arithmetic.

Most take one reduction of two floats: the value, and a mark from which the ranks learn whether all
had an int. A number that this would not keep exact has the mark NaN, which wins every reduction.
All ranks then gather the numbers themselves.
"""

from __future__ import annotations

import functools
import math
import operator
import pickle
import struct
import sys
from collections.abc import Callable
from typing import Any

from shoal import _core
from shoal._comm.work import conclude

_PAIR = struct.Struct("dd")
_SMALL = 2**32  # Sums of such ints are exact as floats.
_MARK_OF_FLOATS = {"sum": 1.0, "avg": 1.0, "max": 1.0, "min": -1.0, "prod": 1.0}


def _winner(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: b if b != b else choose(a, b)  # As in arrays, any NaN gives NaN.


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "avg": operator.add,
    "prod": operator.mul,
    "min": _winner(min),
    "max": _winner(max),
    "band": operator.and_,
    "bor": operator.or_,
    "bxor": operator.xor,
}


def _is_numpys(x: Any) -> bool:
    return type(x).__module__ != "builtins" and isinstance(x, sys.modules["numpy"].generic)


def _plain(x: Any) -> Any:
    """Python's twin of `x`, or None if it has none and must keep its dtype."""
    if type(x) in (float, int, bool, complex):
        return x
    if isinstance(x, int):  # Such as a member of an IntEnum.
        return int(x)
    return x.item() if x.dtype.name in ("float64", "int64", "complex128") else None


def _like(x: Any, result: Any) -> Any:
    """As a NumPy scalar if `x` is one."""
    if isinstance(x, int) or not _is_numpys(x):
        return result
    return sys.modules["numpy"].array(result)[()]


def _encode(x: Any, op: str) -> tuple[float, float, bytes]:
    if type(x) is float:
        return x, _MARK_OF_FLOATS[op], b""
    is_counted = type(x) is int or (type(x) is bool and op in ("sum", "avg"))
    if is_counted and abs(x) < _SMALL and op in _MARK_OF_FLOATS and op != "prod":
        return x, 0.0, b""
    return 0.0, math.nan, pickle.dumps(x)


def _decode(value: float, mark: float) -> Any:
    return value if mark else int(value)


def _decode_entry(entry: bytes) -> Any:
    exact = entry[_PAIR.size :]
    return pickle.loads(exact) if exact else _decode(*_PAIR.unpack(entry))


def _as_array(x: Any, call: Callable[[Any], Any], async_op: bool) -> Any:
    return conclude(call(sys.modules["numpy"].array(x)), operator.itemgetter(()), async_op)


def reduce(core: _core.Group, x: Any, root: Any, op: str, out: Any, async_op: bool) -> Any:
    """`all_reduce` if there is no `root`. The core has checked `root` and `op`."""
    called = "all_reduce" if root is None else "reduce"
    if out is not None:
        raise TypeError(f"{called}: a number gives a number, so there can be no `out`.")
    if (plain := _plain(x)) is None:
        if root is None:
            return _as_array(x, lambda array: core.all_reduce(array, op, None, async_op), async_op)
        return _as_array(x, lambda array: core.reduce(array, root, op, None, async_op), async_op)
    if not isinstance(plain, int) and op not in (
        _MARK_OF_FLOATS if type(plain) is float else ("sum", "avg", "prod")
    ):
        raise ValueError(f'{called}: {type(plain).__name__} has no reduction "{op}".')

    def finish(outcome: tuple[float, float, list[bytes]]) -> Any:
        value, mark, entries = outcome
        if root is not None and root != core.rank:
            return x
        if not entries:
            return _like(x, value if op == "avg" else _decode(value, mark))
        total = functools.reduce(_OPERATORS[op], map(_decode_entry, entries))
        return _like(x, total / core.size if op == "avg" else total)

    outcome = core.combine(called, root or 0, op, *_encode(plain, op), async_op)
    return conclude(outcome, finish, async_op)


def broadcast(core: _core.Group, x: Any, root: Any, async_op: bool) -> Any:
    """A sum, to which only the root adds. The others may pass any number."""
    mine = (-0.0, 0.0, b"")
    if root == core.rank:
        mine = _encode(x, "sum") if type(x) in (int, float) else (0.0, math.nan, pickle.dumps(x))

    def finish(outcome: tuple[float, float, list[bytes]]) -> Any:
        value, mark, entries = outcome
        return _decode_entry(entries[root]) if entries else _decode(value, mark)

    return conclude(core.combine("broadcast", root, "sum", *mine, async_op), finish, async_op)
