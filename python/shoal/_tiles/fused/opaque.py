"""Steps that go to NumPy as they are, on real values."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shoal._tiles.fused.caller import Line, calling_frame
from shoal._tiles.fused.graph import Array
from shoal._tiles.fused.layout import is_plain
from shoal._tiles.fused.operands import view_of
from shoal._tiles.fused.passes import log
from shoal._tiles.fused.recording import Recording
from shoal._tiles.fused.values import Buffer, View
from shoal._tiles.known import ATOMS

# A loop over rows or elements would spend more time on stand-ins than in NumPy.
_MOST_SMALL_USES = 24
_FLAGS = type(np.empty(0).flags)


class _Arguments:
    """Finds the stand-ins among them, also in lists and tuples."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.stand_ins: list[Any] = []
        self.arrays: list[Array] = []
        self.are_known = True
        """Otherwise one may be a function, or another object that gets to see the arrays."""
        self._holders: set[int] = set()
        self._search(values)

    def _search(self, values: Sequence[Any]) -> None:
        before = len(self.stand_ins)
        for value in () if set(map(type, values)) <= ATOMS else values:
            if view_of(value):
                self.stand_ins.append(value)
            elif type(value) in (list, tuple):
                self._search(value)
            elif type(value) is np.ndarray and not value.dtype.hasobject:
                self.arrays.append(value)
            elif not _is_inert(value) and not (type(value) is type and value in ATOMS):
                self.are_known = False
        if len(self.stand_ins) > before:
            self._holders.add(id(values))

    def with_arrays(self, value: Any) -> Any:
        if view := view_of(value):
            return view.memory()
        return type(value)(map(self.with_arrays, value)) if id(value) in self._holders else value


def _is_inert(value: Any) -> bool:
    """Whether it gives no access to an array's memory."""
    kind = type(value)
    return (
        kind in ATOMS
        or kind is _FLAGS
        or (issubclass(kind, np.dtype | np.generic) and kind is not np.void)
    )


def adopt(recording: Recording, array: Any) -> Any:
    """A stand-in for a new array that nothing else refers to, if its steps could be fused."""
    if (
        recording.ledger.is_lost
        or type(array) is not np.ndarray
        or array.nbytes <= recording.small_bytes
        or not is_plain(array)
    ):
        return array
    return recording.stand_in_for(array, Buffer(recording, array))


def reveal(value: Any) -> None:
    """Makes sure that it is no stand-in."""
    if view := view_of(value):
        with view.buffer.recording.lock:
            view.buffer.recording.reveal(view.buffer)


def by_numpy(
    recording: Recording,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any] | None = None,
    *,
    only_reads: bool = False,
    is_indexing: bool = False,
) -> Any:
    keywords = keywords or {}
    found = _Arguments([*arguments, *keywords.values()])
    views: list[View] = [each._view for each in found.stand_ins]
    buffers = list(dict.fromkeys(each.buffer for each in views))
    if log.isEnabledFor(logging.DEBUG):
        log.debug("not fused: %s", getattr(function, "__name__", function))
    recording.ledger.note_unfused_step()
    recording.keep_within_bounds()
    recording.run(buffers)
    if not only_reads:
        recording.run(changing=[each.memory() for each in views])
    sizes = [each.size for each in views[is_indexing:]] + [each.size for each in found.arrays]
    for buffer in buffers:
        buffer.uses_left -= 1
        buffer.small_uses += max(sizes, default=0) < recording.least_size
        if buffer.small_uses > _MOST_SMALL_USES or not found.are_known or recording.ledger.is_lost:
            recording.reveal(buffer)
    result = Line.of(calling_frame()).call(
        function,
        *map(found.with_arrays, arguments),
        **{name: found.with_arrays(value) for name, value in keywords.items()},
    )
    return _Results(recording, found).watched(result, is_alone=True) if found.are_known else result


class _Results:
    """Gives a stand-in to each result that is a view of one, so that no write goes unseen."""

    def __init__(self, recording: Recording, arguments: _Arguments) -> None:
        self._recording = recording
        self._arguments = arguments

    def watched(self, result: Any, is_alone: bool = False) -> Any:
        if type(result) is np.ndarray:
            return self._watched_array(result, is_alone)
        if _is_inert(result):
            return result
        if isinstance(result, tuple):
            return getattr(result, "_make", tuple)([*map(self.watched, result)])
        if type(result) is list:  # One from `tolist` holds no arrays, and may be long.
            has_arrays = result and type(result[0]) is np.ndarray
            return [*map(self.watched, result)] if has_arrays else result
        self._reveal_all()
        return result

    def _reveal_all(self) -> None:
        for each in self._arguments.stand_ins:
            if view := view_of(each):
                self._recording.reveal(view.buffer)

    def _watched_array(self, array: Array, is_alone: bool) -> Any:
        live = [(each, view) for each in self._arguments.stand_ins if (view := view_of(each))]
        for stand_in, view in live:
            if array is view.memory():
                return stand_in
        for stand_in, view in live:
            if np.may_share_memory(array, view.memory()):
                view.buffer.small_uses += array.size < self._recording.least_size
                if view.buffer.small_uses > _MOST_SMALL_USES:
                    self._recording.reveal(view.buffer)
                    return array
                base = stand_in if view.base is None else view.base
                return self._recording.stand_in_for(array, view.buffer, base)
        others = [
            *self._arguments.arrays,
            *(x for x in self._arguments.stand_ins if not view_of(x)),
        ]
        if any(np.may_share_memory(array, each) for each in others):
            return array
        # Several results may be views of one new array.
        return adopt(self._recording, array) if is_alone or array.flags.owndata else array
