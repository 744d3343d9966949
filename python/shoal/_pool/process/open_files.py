"""Writes out the files that a worker has left open.

A worker leaves without finalizing its interpreter. That would be slow, and it would write what the
parent had buffered at the fork a second time.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import itertools
import os
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any

# Once these are flushed, they have nothing more to write. A compressed file, say, still has.
_PLAIN = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.BufferedRWPair)


class OpenFiles:
    """Those that are opened from now on, in this process or in a fork of it.

    All older objects are frozen, so the collector neither lists nor finalizes them. The cost of
    `finish` thus does not depend on the size of the parent's heap.
    """

    def __init__(self) -> None:
        self._inherited = _open_descriptors()
        self._frozen = _Marker()
        gc.freeze()
        self._unfrozen = _Marker()

    def finish(self) -> None:
        files = self._own_files()
        held = {key: list(_held_by(each)) for key, each in files.items()}
        for key in _outermost_first(held):
            if not _reaches_inherited_buffer(key, held):
                _finish(files[key], holds_file=bool(held[key]))

    def _own_files(self) -> dict[int, Any]:
        """By id, with the other objects that have a finalizer in Python."""
        found = _listed_candidates()
        if id(self._unfrozen) in found and id(self._frozen) not in found:
            return found
        # A task has frozen or unfrozen the heap, so only descriptors still tell whose a file is.
        gc.disable()
        gc.unfreeze()
        found = {}
        waiting = [each for each in _listed_candidates().values() if self._is_new(each)]
        while waiting:
            if id(file := waiting.pop()) not in found:
                found[id(file)] = file
                waiting += (each for each in _held_by(file) if not _descriptors_of(each))
        return found

    def _is_new(self, file: Any) -> bool:
        descriptors = _descriptors_of(file)
        return bool(descriptors) and descriptors.isdisjoint(self._inherited)


class _Marker:
    """Is listed with the files, unless it is frozen."""


def _identify(fd: int) -> tuple[int, int, int]:
    status = os.fstat(fd)
    return fd, status.st_dev, status.st_ino


def _descriptors_of(holder: Any) -> set[tuple[int, int, int]]:
    found = set()
    for file in [holder] if _is_file(type(holder)) else _held_by(holder):
        with contextlib.suppress(Exception):
            found.add(_identify(file.fileno()))
    return found


def _open_descriptors() -> set[tuple[int, int, int]]:
    try:
        numbers = list(map(int, os.listdir("/proc/self/fd")))
    except OSError:
        numbers = list(range(min(os.sysconf("SC_OPEN_MAX"), 1 << 16)))
    found = set()
    for fd in numbers:
        with contextlib.suppress(OSError):
            found.add(_identify(fd))
    return found


def _listed_candidates() -> dict[int, Any]:
    objects = gc.get_objects()
    kinds = set(filter(_is_candidate, set(map(type, objects))))
    chosen = itertools.compress(objects, map(kinds.__contains__, map(type, objects)))
    return {id(each): each for each in chosen}


@functools.cache
def _is_candidate(kind: type) -> bool:
    for each in kind.__mro__:
        if "__del__" in (attributes := vars(each)):
            return type(attributes["__del__"]) is types.FunctionType or _is_file(kind)
    return kind is _Marker


def _is_file(kind: type) -> bool:
    # A check against the abstract class itself would fill its caches with every type.
    return io.IOBase.__base__ in kind.__mro__


def _held_by(holder: object) -> Iterator[Any]:
    """The files, and the objects with a finalizer, among its attributes."""
    for referent in gc.get_referents(holder):
        values = list(referent.values()) if type(referent) is dict else [referent]
        yield from (each for each in values if _is_candidate(type(each)))  # type: ignore[arg-type]


def _outermost_first(held: dict[int, list[Any]]) -> list[int]:
    order: list[int] = []
    seen: set[int] = set()
    waiting = [(key, False) for key in held]
    while waiting:
        key, is_done = waiting.pop()
        if is_done:
            order.append(key)
        elif key in held and key not in seen:
            seen.add(key)
            waiting += [(key, True), *((id(each), False) for each in held[key])]
    return order[::-1]


def _reaches_inherited_buffer(key: int, held: dict[int, list[Any]]) -> bool:
    """The standard streams do not count, since they were flushed before the fork."""
    streams = [sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__]
    seen = {key, *map(id, streams), *(id(getattr(each, "buffer", None)) for each in streams)}
    waiting = list(held[key])
    while waiting:
        if id(inner := waiting.pop()) in seen:
            continue
        seen.add(id(inner))
        if id(inner) not in held and _is_file(type(inner)) and _buffers_writes(inner):
            return True
        waiting += held.get(id(inner), ())
    return False


def _buffers_writes(file: Any) -> bool:
    with contextlib.suppress(Exception):
        return not isinstance(file, io.RawIOBase | io.StringIO | io.BytesIO) and file.writable()
    return False


def _finish(file: Any, *, holds_file: bool) -> None:
    try:
        if not _is_file(type(file)):
            if holds_file or hasattr(type(file), "close"):  # Such as a ZipFile, or a shelf.
                file.__del__()
        elif _buffers_writes(file):
            file.flush() if type(file) in _PLAIN else file.close()
    except OSError:  # The disk is full, say.
        with contextlib.suppress(Exception):
            traceback.print_exc()
    except Exception:  # It is closed, or was never whole.
        pass
