"""Thread limits for Python modules that were imported before the variables were set.

The core tells OpenMP and the BLAS libraries itself.
"""

import os
import sys
from collections.abc import Mapping

# Module: its variable, getter and setter.
_MODULES = {
    "torch": ("MKL_NUM_THREADS", "get_num_threads", "set_num_threads"),
    "cv2": ("OPENCV_FOR_THREADS_NUM", "getNumThreads", "setNumThreads"),
    "numexpr": ("NUMEXPR_NUM_THREADS", "get_num_threads", "set_num_threads"),
}


def follow_core(changes: Mapping[str, str], *, exactly: bool) -> None:
    """Takes over the variables that the core has set.

    Unless `exactly`, a module that runs fewer threads is left so.
    """
    os.environ.update(changes)
    for name, (variable, getter, setter) in _MODULES.items():
        module = sys.modules.get(name)
        if module is not None and variable in changes:
            threads = int(changes[variable])
            getattr(module, setter)(threads if exactly else min(threads, getattr(module, getter)()))
    # Numba raises an error if its variable changes once its threads run.
    numba = sys.modules.get("numba")
    if numba is not None and "NUMBA_NUM_THREADS" in changes:
        os.environ["NUMBA_NUM_THREADS"] = str(numba.config.NUMBA_NUM_THREADS)
