"""Shared arrays that a module makes as it is imported.

A worker that imports the module again makes arrays of its own. Once the import is over, so that
what it writes cannot reach the parent, each is mapped onto the array that the parent made at the
same place. All views of it then show the parent's memory, as they do after a fork.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import importlib
import itertools
import sys
import types
import weakref
from typing import Any, NamedTuple

from shoal import _core
from shoal._errors import Error


class Place(NamedTuple):
    module: str
    line: int
    """Of the statement at module level, which may have called a function."""
    earlier: int
    """How many arrays that statement had made before."""


Names = dict[Place, tuple[int, int, int, int]]

_arrays: weakref.WeakValueDictionary[Place, Any] = weakref.WeakValueDictionary()
_counts: dict[tuple[str, int], itertools.count[int]] = collections.defaultdict(itertools.count)
# In a worker that has started, the frame below which the stack is its parent's.
_workers_frame: types.FrameType | None = None
are_copies = False
"""Whether this is a worker on another node, where the shared arrays that it is sent are copies."""


def note(memory: Any) -> None:
    """For the bytes of each new shared array."""
    frame: types.FrameType | None = sys._getframe()
    while frame is not None and frame is not _workers_frame:
        if module := _module_run_by(frame):
            statement = (module, frame.f_lineno)
            place = Place(*statement, next(_counts[statement]))
            if _workers_frame is not None:
                raise _unshared(place, "imported that module only after the pool was made")
            _arrays[place] = memory
            return
        frame = frame.f_back


def names() -> Names:
    """With these, workers find this process's arrays for as long as it has them."""
    found = {each.key: each() for each in _arrays.valuerefs()}
    return {
        place: _core.name_shared_bytes(_address_of(memory))
        for place, memory in found.items()
        if memory is not None
    }


def share(parents: Names) -> None:
    """For a worker that was not forked from its parent, once it has imported the main module."""
    for module in dict.fromkeys(place.module for place in parents):
        with contextlib.suppress(ImportError):  # Then no task can use it either.
            importlib.import_module(module)
    if _arrays.keys() - parents.keys():
        gc.collect()
    for place, memory in list(_arrays.items()):
        if place not in parents or parents[place][1] != len(memory):
            raise _unshared(place, "made one there that its parent does not have")
        # This fails if the parent has dropped its array since, and then there is nothing to share.
        _core.replace_shared_bytes(_address_of(memory), parents[place])


def refuse_more(workers_frame: types.FrameType) -> None:
    """From now on, a module that this worker imports must not make a shared array."""
    global _workers_frame
    _workers_frame = workers_frame


def _module_run_by(frame: types.FrameType) -> str | None:
    if frame.f_code.co_name != "<module>":
        return None
    name = frame.f_globals.get("__name__")
    if name in ("__main__", "__mp_main__"):  # In a worker, that can only be a task's `exec`.
        return "__main__" if _workers_frame is None else None
    return name if getattr(frame.f_globals.get("__spec__"), "_initializing", False) else None


def _address_of(memory: Any) -> int:
    return int(memory.__array_interface__["data"][0])


def _unshared(place: Place, what: str) -> Error:
    return Error(
        f"shared_array: the array from line {place.line} of module {place.module} cannot be "
        f"shared, because a pool's worker {what}. Make the array in a function or in the main "
        "block, and pass it to the workers."
    )
