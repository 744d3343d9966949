"""What a worker of the joblib backend does around each batch of tasks."""

from __future__ import annotations

import contextlib
import dataclasses
import faulthandler
import functools
import gc
import importlib
import mmap
import os
import sys
import time
from collections.abc import Callable
from multiprocessing import util
from typing import Any, NamedTuple

from joblib.externals.loky import process_executor

from shoal._pool.joblib.pickling import return_mapped_files_by_name

# Those of loky.
_LEAK_BYTES = 300_000_000
_LEAK_CHECK_INTERVAL = 1.0


class Outcome(NamedTuple):
    results: Any
    is_leaking: bool


@dataclasses.dataclass(frozen=True)
class Paths:
    """The caller's. A worker follows them as it unpickles them, in time for the batch's imports."""

    modules: tuple[str, ...]
    directory: str | None
    inode: int | None
    """Tells a directory from a deleted one of the same name."""

    @classmethod
    def now(cls) -> Paths:
        modules = tuple(each for each in sys.path if isinstance(each, str))
        try:
            return cls(modules, os.getcwd(), os.stat(".").st_ino)
        except OSError:
            return cls(modules, None, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _follow, (self.modules, self.directory, self.inode)


@functools.lru_cache(1)  # Only a change counts, so that what tasks have set up lasts.
def _follow(modules: tuple[str, ...], directory: str | None, _inode: int | None) -> None:
    sys.path[:] = dict.fromkeys([*modules, *sys.path])
    if directory is not None:
        with contextlib.suppress(OSError):
            os.chdir(directory)
    importlib.invalidate_caches()


def depth() -> int:
    """How many of joblib's process backends this process runs below. joblib asks loky for that."""
    return int(process_executor._CURRENT_DEPTH)


def run(_paths: Paths | None, callers_depth: int, batch: Callable[[], Any]) -> Outcome:
    _set_up(callers_depth)
    try:
        return Outcome(batch(), _memory.is_leaking())
    finally:
        util._flush_std_streams()  # type: ignore[attr-defined]


@functools.cache
def _set_up(callers_depth: int) -> None:
    process_executor._CURRENT_DEPTH = callers_depth + 1
    return_mapped_files_by_name()
    os.environ.setdefault("ENABLE_IPC", "1")  # The workers' TBB schedulers then share the CPUs.
    if "PYTHONFAULTHANDLER" not in os.environ and not faulthandler.is_enabled():
        with contextlib.suppress(AttributeError, OSError, RuntimeError, ValueError):  # No stderr.
            faulthandler.enable()


class _Memory:
    """Compares the worker's memory with what it was after the first batch."""

    def __init__(self) -> None:
        self._limit: int | None = None
        self._next_check = 0.0

    def is_leaking(self) -> bool:
        if (now := time.monotonic()) < self._next_check:
            return False
        self._next_check = now + _LEAK_CHECK_INTERVAL
        self._limit = self._limit or _private_bytes() + _LEAK_BYTES
        if _private_bytes() < self._limit:
            return False
        gc.collect()
        return _private_bytes() >= self._limit


def _private_bytes() -> int:
    try:
        with open("/proc/self/statm", "rb") as file:
            _, resident, shared, *_ = map(int, file.read().split())
    except OSError:
        return 0
    return (resident - shared) * mmap.PAGESIZE


_memory = _Memory()
