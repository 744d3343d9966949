"""Tells the core of `-X cpu_count` and PYTHON_CPU_COUNT, also where Python is too old for them."""

import os
import sys

from shoal import _core

_MOST = 2**31 - 1


def _override() -> int | None:
    variable = None if sys.flags.ignore_environment else os.environ.get("PYTHON_CPU_COUNT")
    try:
        count = int(str(sys._xoptions.get("cpu_count", variable)))
    except ValueError:  # Such as "default".
        return None
    return count if 0 < count <= _MOST else None


if _count := _override():
    _core.assume_cpus(_count)
