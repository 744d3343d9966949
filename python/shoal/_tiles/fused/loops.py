"""Finds the loops that NumPy would run for a step."""

from __future__ import annotations

import cmath
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shoal import _core
from shoal._tiles.bytecode import words
from shoal._tiles.fused.graph import HEAVY, Array, DType
from shoal._tiles.fused.layout import NUMBERS

BOOL = np.dtype(bool)

_CHEAP = words(
    "add subtract multiply square negative positive absolute conjugate minimum maximum clip "
    "sign less less_equal greater greater_equal equal not_equal isnan isinf isfinite floor "
    "ceil trunc rint logical_and logical_or logical_xor logical_not bitwise_and bitwise_or "
    "bitwise_xor invert left_shift right_shift"
)
_COSTS = {**dict.fromkeys(_CHEAP, 1), **dict.fromkeys(("divide", "true_divide", "sqrt"), 3)}


class Kernel(NamedTuple):
    loop: _core.Loop
    inputs: Sequence[DType]
    outputs: Sequence[DType]
    cost: int = 1


def is_numpys(ufunc: Any) -> bool:
    """The loops of other libraries may need the GIL."""
    name = ufunc.__name__
    return ufunc.signature is None and (vars(np).get(name) is ufunc or ufunc is clip_ufunc())


def is_heavy(ufunc: Any) -> bool:
    return ufunc.__name__ not in _COSTS and is_numpys(ufunc)


@functools.cache
def clip_ufunc() -> Any:
    asked = ask_numpy(np.ndarray.clip, [np.zeros(1), 0.0, 1.0])
    return asked and asked[0]


def kernel_of(ufunc: Any, operands: Sequence[Any], outputs: Sequence[DType]) -> Kernel | None:
    """NumPy brings the operands to their common dtype, or else to that of its result."""
    common = np.result_type(*operands)
    # For int64 with uint64 that is a float, but their comparisons have a loop of their own.
    is_inexact = common.kind == "f" and all(np.result_type(x).kind != "f" for x in operands)
    codes = "".join(each.char for each in outputs)
    found = None if is_inexact else exact_kernel(ufunc, common.char, codes)
    return found or (exact_kernel(ufunc, codes[0], codes) if codes[0] != "?" else None)


@functools.cache
def exact_kernel(ufunc: Any, taken: str, given: str) -> Kernel | None:
    """The strings hold NumPy's codes of types."""
    signature, dtype = f"{taken * ufunc.nin}->{given}", np.dtype(taken)
    outputs = [np.dtype(code) for code in given]
    if signature not in ufunc.types or not NUMBERS.issuperset([dtype, *outputs]):
        return None
    own = _core.arithmetic_loop(ufunc.__name__.removeprefix("true_"), dtype.name)
    loop = own or _core.ufunc_loop(ufunc, ufunc.types.index(signature))
    is_slow = taken == "e" or (dtype.kind == "c" and ufunc is np.absolute)
    cost = HEAVY if is_slow else _COSTS.get(ufunc.__name__, HEAVY)
    return Kernel(loop, [dtype] * ufunc.nin, outputs, cost)


@functools.cache
def conversion(source: DType, target: DType) -> _core.Loop | None:
    if source == target and source in NUMBERS:
        return _core.copy_loop(source.itemsize)
    return _core.cast_loop(source.name, target.name) if {source, target} <= NUMBERS else None


def constant(value: Any, dtype: DType) -> Array | None:
    """Nothing if the dtype's range does not hold the scalar, on which NumPy has its own views."""
    try:
        array = np.array(value, dtype)
    except (OverflowError, TypeError):
        return None
    if dtype.kind in "iu":
        return array if array.item() == value else None
    before, after = complex(value), complex(array.item())
    is_kept = (cmath.isinf(before), before == 0) == (cmath.isinf(after), after == 0)
    return array if is_kept or dtype == BOOL else None


@functools.cache
def reducer_of(name: str, code: str) -> _core.Reducer | None:
    """For the method "sum", "min", "max", "any" or "all", and a type's code."""
    dtype = np.dtype(code)
    if name == "sum" and dtype.kind in "fc":
        return None if code == "e" else _core.compensated_sum(dtype.name)
    if dtype.kind == "c":
        return None
    lowest: Any = False if dtype == BOOL else -np.inf
    highest: Any = True if dtype == BOOL else np.inf
    if dtype.kind in "iu":
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    ufunc, identity = {
        "sum": (np.add, 0),
        "min": (np.minimum, highest),
        "max": (np.maximum, lowest),
        "any": (np.logical_or, False),
        "all": (np.logical_and, True),
    }[name]
    kernel = exact_kernel(ufunc, code, code)
    return kernel and _core.reducer_of(kernel.loop, np.array(identity, dtype).tobytes())


class _Asked(BaseException):
    pass


class _Spy(np.ndarray):
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        raise _Asked(ufunc, inputs, keywords)


def ask_numpy(function: Any, operands: Sequence[Any]) -> tuple[Any, list[int]] | None:
    """The ufunc that `function` calls on these small operands, and the places of its inputs among
    them. Releases differ in their shortcuts, such as `square` for `a ** 2`."""
    spies = [x.view(_Spy) if type(x) is np.ndarray and x.ndim else x for x in operands]
    try:
        function(*spies)
    except _Asked as asked:
        ufunc, inputs, _ = asked.args
        places = {id(each): place for place, each in enumerate(spies)}
        if all(id(each) in places for each in inputs):
            return ufunc, [places[id(each)] for each in inputs]
    except Exception:
        return None
    return None
