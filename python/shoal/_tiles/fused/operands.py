"""Turns the operands of a step into nodes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shoal import _core
from shoal._tiles.fused.graph import Node, Shape, in_order
from shoal._tiles.fused.layout import corner_of, is_plain, steps_of
from shoal._tiles.fused.recording import Recording
from shoal._tiles.fused.values import View

SCALARS = {bool, int, float, complex, *(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")}
# Each slice of a value computes it anew. Past this cost, it is stored instead.
_MOST_COST_TO_REPEAT = 8


def view_of(value: Any) -> View | None:
    return value._view if _core.is_stand_in(value) else None


def corner_for(value: Any) -> Any:
    """What takes its place when NumPy is asked about a step. None if the step cannot be fused."""
    if type(value) in SCALARS:
        return value
    if view := view_of(value):
        return view.corner if view.shape and is_plain(view.corner) else None
    return corner_of(value) if type(value) is np.ndarray and is_plain(value) else None


def shape_of(value: Any) -> Shape:
    return () if type(value) in SCALARS else value.shape


def shape_to_fuse(recording: Recording, operands: Sequence[Any]) -> Shape | None:
    """That of their broadcast, if that is worth a fused step."""
    shapes = {shape_of(each) for each in operands} - {()}
    try:
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        return None
    is_fit = 0 < len(shape) <= _core.most_axes and math.prod(shape) >= recording.least_size
    return shape if is_fit else None


def _can_stay_pending(view: View, shape: Shape) -> bool:
    if view.shape != shape or (node := view.buffer.node) is None:
        return False
    is_cheap = view.index is not None and node.cost <= _MOST_COST_TO_REPEAT
    return view.is_whole or (is_cheap and view.buffer.array is None)


def nodes_of(recording: Recording, operands: Sequence[Any], shape: Shape) -> list[Node]:
    """Nothing may run between this and the use of the nodes, since that may change their leaves."""
    views = [view for each in operands if (view := view_of(each))]
    for view in views:
        view.buffer.uses_left -= 1
    if unfit := [x.buffer for x in views if x.buffer.node and not _can_stay_pending(x, shape)]:
        recording.run(unfit)
    return [_node_of(recording, each) for each in operands]


def _node_of(recording: Recording, value: Any) -> Node:
    view = view_of(value)
    if view and (node := view.buffer.node):
        return node if view.is_whole else _part_of(recording, node, view)
    array = view.memory() if view else value
    if array.ndim and array.nbytes <= recording.small_bytes:
        recording.copied_bytes += array.nbytes
        return Node.leaf(array.copy("K"))
    return Node.leaf(array, view.buffer.loan() if view else None)


def _part_of(recording: Recording, whole: Node, view: View) -> Node:
    assert view.index is not None
    part = whole.sliced(view.index, view.shape)
    unchecked = recording.unchecked
    # The rest may have to warn. Unless there are gaps, that takes only thin slabs.
    if steps_of(view.index) <= {1, -1, None} and (nodes := in_order([whole]).keys() & unchecked):
        for node in nodes:
            del unchecked[node]
        unchecked.update(dict.fromkeys([part, *whole.left_out_by(view.index)]))
    return part


def may_change_unseen(recording: Recording, value: Any) -> bool:
    """Whether a step that reads it must run at once."""
    is_large = type(value) is np.ndarray and value.ndim > 0 and value.nbytes > recording.small_bytes
    return is_large and not recording.is_constant(value)
