"""Parts of stand-ins."""

from __future__ import annotations

import math
import operator
from typing import Any

from shoal._tiles.fused.layout import basic_index, corner_index, is_same_memory, steps_of
from shoal._tiles.fused.opaque import by_numpy
from shoal._tiles.fused.operands import view_of
from shoal._tiles.fused.recording import Recording
from shoal._tiles.fused.steps import note_assignment
from shoal._tiles.fused.values import View


def _large_part(recording: Recording, stand_in: Any, key: Any) -> Any:
    """A stand-in for a view, which needs no values yet. None for a small one, or another key."""
    view = view_of(stand_in)
    if not view or not (found := basic_index(key, view.shape)):
        return None
    index, shape = found
    if math.prod(shape) < recording.least_size:
        return None
    base = stand_in if view.base is None else view.base
    is_whole = view.is_whole and shape == view.shape and steps_of(index) == {1}
    if not view.has_memory() and view.is_whole:
        view.buffer.uses_left -= 1
        corner = view.corner[corner_index(index, shape)]
        return recording.stand_in(View(view.buffer, shape, corner, is_whole, index, base))
    if not view.has_memory():
        recording.run([view.buffer])
    part = recording.stand_in_for(view.memory()[index], view.buffer, base)
    part._view.is_whole = is_whole
    return part


def get_item(recording: Recording, stand_in: Any, key: Any) -> Any:
    if (part := _large_part(recording, stand_in, key)) is not None:
        return part
    return by_numpy(recording, operator.getitem, [stand_in, key], only_reads=True, is_indexing=True)


def _is_itself(part: View, value: View) -> bool:
    """So it is at the end of `a[1:] += b`."""
    if part.buffer is not value.buffer or part.corner.dtype != value.corner.dtype:
        return False
    if part.has_memory():
        return is_same_memory(part.memory(), value.memory()) and part.memory().flags.writeable
    return part.is_whole and value.is_whole


def set_item(recording: Recording, stand_in: Any, key: Any, value: Any) -> None:
    part = _large_part(recording, stand_in, key) if view_of(value) else None
    if part is not None and (
        _is_itself(part._view, value._view) or note_assignment(recording, part, value) is not None
    ):
        return
    by_numpy(recording, operator.setitem, [stand_in, key, value], is_indexing=True)
