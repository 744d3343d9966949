"""Guesses whether recording, which takes a few hundred microseconds, pays."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from shoal._tiles.fused.loops import is_heavy
from shoal._tiles.reach import Reach

# The bytes of an array from which it pays, for a function with:
_A_HEAVY_STEP = 2 << 20
_SEVERAL_STEPS = 6 << 20
_ANYTHING = 48 << 20

_FUSED_BY_NAME = {"where", "clip", "astype", "conj", "sum", "mean", "min", "max", "any", "all"}
_MOST_REMEMBERED = 1024

_remembered: dict[object, int] = {}


def _key_of(f: Any) -> object:
    """What the same function has in the next call. None if that may take other steps."""
    if type(f) is not types.FunctionType:
        return f if type(f) is np.ufunc else None
    try:
        is_wrapper = any(callable(cell.cell_contents) for cell in f.__closure__ or ())
    except ValueError:  # One is not bound yet.
        return None
    return None if is_wrapper else f.__code__


def may_pay(f: Any, nbytes: int) -> bool:
    """By the last look at this function. A new one would slow a short call down."""
    return nbytes >= _remembered.get(_key_of(f), 0)


def pays(f: Any, reach: Reach, nbytes: int) -> bool:
    steps = reach.operators + len(reach.ufuncs) + len(reach.names & _FUSED_BY_NAME)
    least = _SEVERAL_STEPS if steps > 1 else _ANYTHING
    if any(map(is_heavy, reach.ufuncs)):
        least = _A_HEAVY_STEP
    if (key := _key_of(f)) is not None:
        if len(_remembered) == _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = least
    return nbytes >= least
