"""Reductions of values that have not been stored, which then need not be."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from shoal._tiles.fused import loops
from shoal._tiles.fused.graph import Array, Shape
from shoal._tiles.fused.layout import is_integer
from shoal._tiles.fused.operands import corner_for, nodes_of, shape_to_fuse, view_of
from shoal._tiles.fused.passes import Reduction
from shoal._tiles.fused.recording import Recording
from shoal._tiles.fused.steps import begin_step, converted

METHODS = ("sum", "mean", "min", "max", "any", "all")
BY_FUNCTION = {getattr(np, name): name for name in METHODS} | {np.amin: "min", np.amax: "max"}
BY_UFUNC = {
    np.add: "sum",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_or: "any",
    np.logical_and: "all",
}


def _axes_in(options: Mapping[str, Any], count: int) -> set[int] | None:
    """Nothing if there are options beside `axis`, `keepdims` and `dtype`."""
    others = options.keys() - {"axis", "keepdims"}
    if not others <= {"dtype", "out"} or options.get("out") is not None:
        return None
    if (axis := options.get("axis")) is None:
        return set(range(count))
    axes = axis if type(axis) is tuple else (axis,)
    return {int(each) % count for each in axes} if all(map(is_integer, axes)) else None


def _allocate(corner: Any, shape: Shape, axes: set[int], keeps_axes: bool) -> tuple[Array, Array]:
    """The result, and a view of it that has all axes."""
    if keeps_axes:
        sizes = [1 if axis in axes else size for axis, size in enumerate(shape)]
        return (np.empty_like(corner, shape=sizes),) * 2
    result = np.empty_like(corner, shape=[x for axis, x in enumerate(shape) if axis not in axes])
    return result, np.expand_dims(result, tuple(axes))


def _is_wider(dtype: Any, than: Any, name: str) -> bool:
    is_fit = name in ("sum", "mean") and np.dtype(dtype).kind in "fc" and np.dtype(dtype).isnative
    return is_fit and np.can_cast(than, dtype)


def reduce(recording: Recording, name: str, value: Any, options: Mapping[str, Any]) -> Any:
    """None if NumPy must do it. So it must for an infinite sum, which has warnings of its own."""
    view, corner = view_of(value), corner_for(value)
    if not view or not view.buffer.node or corner is None:
        return None
    shape, axes = shape_to_fuse(recording, [value]), _axes_in(options, corner.ndim)
    if not shape or not axes or not (step := begin_step(recording, name, None)):
        return None
    try:
        if options.get("dtype") is not None and not _is_wider(options["dtype"], corner.dtype, name):
            return None
        with np.errstate(all="ignore"):
            small = getattr(corner, name)(**options)
    except (IndexError, TypeError, ValueError):
        return None
    if not loops.conversion(corner.dtype, small.dtype):
        return None
    if not (reducer := loops.reducer_of("sum" if name == "mean" else name, small.dtype.char)):
        return None
    recording.keep_within_bounds()
    (node,) = nodes_of(recording, [value], shape)
    if node.array is not None:
        return None
    if node.dtype != small.dtype:
        node = converted(node, small.dtype, shape, step)
    result, target = _allocate(small, shape, axes, small.ndim == corner.ndim)
    recording.run(reduction=(reduction := Reduction(name, node, reducer, target)))
    if reduction.has_raised:
        return None
    if name == "mean":
        count = np.intp(math.prod(shape[axis] for axis in axes))
        step.line.call(np.true_divide, target, count, out=target, casting="unsafe")
    return result if type(small) is np.ndarray else result[()]
