"""Notes element-wise steps. Each function returns None if NumPy must take the step instead."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shoal import _core
from shoal._tiles.bytecode import uses_of_results
from shoal._tiles.fused import loops
from shoal._tiles.fused.caller import Line, calling_frame
from shoal._tiles.fused.float_errors import Step
from shoal._tiles.fused.graph import HEAVY, Array, DType, Node, Shape, in_order
from shoal._tiles.fused.layout import can_take_results, is_plain, steps_of
from shoal._tiles.fused.loops import Kernel
from shoal._tiles.fused.operands import (
    corner_for,
    may_change_unseen,
    nodes_of,
    shape_of,
    shape_to_fuse,
    view_of,
)
from shoal._tiles.fused.passes import Store
from shoal._tiles.fused.recording import Recording
from shoal._tiles.fused.values import Buffer, View

CAST = "cast" if np.lib.NumpyVersion(np.__version__) >= "1.24.0" else None
"""What NumPy's warnings call a cast. Earlier releases give none."""

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)

Choose = Callable[[Sequence[Any], Sequence[DType]], "Kernel | None"]
"""Gets the operands' corners, and the dtypes of the results."""


def begin_step(recording: Recording, name: str, reported_as: str | None) -> Step | None:
    """Nothing if the function could notice that errors come late, or if fusing has not paid."""
    if recording.ledger.is_lost:
        return None
    errstate = np.geterr()
    modes = set(errstate.values()) - {"ignore"}
    if not recording.warnings_may_raise:
        modes.discard("warn")
    if modes and not (recording.is_pure and modes <= {"raise", "warn"}):
        return None
    recording.may_raise_late |= bool(modes)
    return Step(next(recording.numbers), name, Line.of(calling_frame()), errstate, reported_as)


def converted(node: Node, dtype: DType, shape: Shape, step: Step) -> Node:
    """A new node even for the same dtype. There must be a loop for it."""
    loop = loops.conversion(node.dtype, dtype)
    return Node(shape, dtype, loop=loop, inputs=[node], step=step, cost=node.cost + 1)


def _try_on_corners(
    function: Callable[..., Any], choose: Choose, operands: Sequence[Any]
) -> tuple[Kernel, Sequence[Array], list[Any]] | None:
    """The kernel, the corners of its results, and the operands with scalars in its dtypes."""
    corners = [corner_for(each) for each in operands]
    with np.errstate(all="ignore"):
        try:
            results = function(*corners)
        except (ArithmeticError, TypeError, ValueError):
            return None
        results = results if type(results) is tuple else (results,)
        if not all(type(each) is np.ndarray and is_plain(each) for each in results):
            return None
        if not (kernel := choose(corners, [each.dtype for each in results])):
            return None
        taken = []
        for operand, dtype in zip(operands, kernel.inputs, strict=True):
            if not shape_of(operand):
                operand = loops.constant(operand, dtype)
            if operand is None or not loops.conversion(operand.dtype, dtype):
                return None
            taken.append(operand)
    return kernel, results, taken


def _can_write(out: Any, shape: Shape, dtypes: Sequence[DType], casting: Any) -> bool:
    if shape_of(out) != shape or len(dtypes) > 1:
        return False
    if not np.can_cast(dtypes[0], out.dtype, casting) or not loops.conversion(dtypes[0], out.dtype):
        return False
    if view := view_of(out):
        return not view.has_memory() or can_take_results(view.memory())
    return can_take_results(out)


def _note(
    recording: Recording,
    names: tuple[str, str | None],
    function: Callable[..., Any],
    choose: Choose,
    operands: Sequence[Any],
    out: Any = None,
    casting: Any = "same_kind",
) -> Any:
    arrays = operands if out is None else [*operands, out]
    if any(corner_for(each) is None for each in arrays):
        return None
    if not (shape := shape_to_fuse(recording, arrays)):
        return None
    if not (tried := _try_on_corners(function, choose, operands)):
        return None
    kernel, corners, operands = tried
    if out is not None and not _can_write(out, shape, kernel.outputs, casting):
        return None
    if not (step := begin_step(recording, *names)):
        return None
    recording.keep_within_bounds()
    item_bytes = max(each.itemsize for each in (*kernel.inputs, *kernel.outputs))
    recording.ledger.note_step(math.prod(shape), item_bytes, kernel.cost)
    if out is not None:
        _prepare_to_write(recording, out)
    nodes = _apply(kernel, nodes_of(recording, operands, shape), shape, step)
    is_urgent = any(may_change_unseen(recording, each) for each in operands)
    is_urgent |= bool(recording.loans) and _holds_more_than_it_gives(nodes[0])
    if out is not None:
        is_cast = nodes[0].dtype != out.dtype
        node = converted(nodes[0], out.dtype, shape, step) if is_cast else nodes[0]
        _write(recording, out, node, is_urgent)
        return out
    views = [View(Buffer(recording, corner=each), shape, each, True) for each in corners]
    _assign(recording, [each.buffer for each in views], nodes, is_urgent)
    made = tuple(map(recording.stand_in, views))
    return made if len(made) > 1 else made[0]


def _apply(kernel: Kernel, nodes: Sequence[Node], shape: Shape, step: Step) -> list[Node]:
    inputs = [
        node if node.dtype == dtype else converted(node, dtype, shape, step)
        for node, dtype in zip(nodes, kernel.inputs, strict=True)
    ]
    cost = min(kernel.cost + sum(each.cost for each in set(inputs)), 100 * HEAVY)
    several = kernel.outputs if len(kernel.outputs) > 1 else ()
    return [
        Node(shape, dtype, None, None, kernel.loop, inputs, step, several, output, cost)
        for output, dtype in enumerate(kernel.outputs)
    ]


def _assign(
    recording: Recording, buffers: Sequence[Buffer], nodes: Sequence[Node], is_urgent: bool
) -> None:
    frame = calling_frame()
    for buffer, node in zip(buffers, nodes, strict=True):
        buffer.uses_left = uses_of_results(frame.f_code).get(frame.f_lasti, 0)
        recording.defer(buffer, node)
    if is_urgent:
        recording.run(buffers)


def _holds_more_than_it_gives(node: Node) -> bool:
    """The function may drop such a leaf and allocate again, without a step in between."""
    return any(x.loan and x.dtype.itemsize > node.dtype.itemsize for x in in_order([node]))


def _prepare_to_write(recording: Recording, out: Any) -> None:
    """Values that read `out` are stored in any case. If that is first, it spares a detour."""
    if not (view := view_of(out)):
        recording.run(changing=[out])
    elif not view.is_whole:
        recording.run([view.buffer])
        recording.run(changing=[view.memory()])


def _write(recording: Recording, out: Any, node: Node, is_urgent: bool) -> None:
    view = view_of(out)
    if view and view.is_whole:
        _assign(recording, [view.buffer], [node], is_urgent)
    else:
        recording.run(writes=[Store(node, view.memory() if view else out)])


def _strides_of(value: Any) -> Sequence[int]:
    view = view_of(value)
    if view and not view.has_memory():
        return [-1] if view.index and any((x or 1) < 0 for x in steps_of(view.index)) else []
    array = view.memory() if view else value
    return [stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1]


def _depends_on_layout(ufunc: Any, kernel: Kernel, operands: Sequence[Any], out: Any) -> bool:
    """Whether NumPy might choose another of the loop's paths, and that give other bits."""
    arrays = [each for each in operands if shape_of(each)]
    if ufunc is np.power or ufunc is loops.clip_ufunc():  # These have paths for a stride of 0.
        shapes = {each.shape for each in (arrays if out is None else [*arrays, out])}
        if len(shapes) > 1 or any(0 in _strides_of(each) for each in arrays):
            return True
    kind = kernel.inputs[0].kind
    if ufunc in (np.fmax, np.fmin):  # The sign of a zero depends on its place in the call.
        return kind == "f"
    is_complex_product = kind == "c" and ufunc in (np.multiply, np.square)
    if not is_complex_product and (kernel.cost < HEAVY or kind not in "fc"):
        return False
    has_gaps = out is not None and min(_strides_of(out), default=out.itemsize) != out.itemsize
    return has_gaps or any(min(_strides_of(each), default=0) < 0 for each in arrays)


def _compares_out_of_range(ufunc: Any, operands: Sequence[Any]) -> bool:
    """NumPy 2.0 crashes on that for an array with gaps, as a corner has."""
    if ufunc not in _COMPARISONS:
        return False
    dtypes = [each.dtype for each in operands if isinstance(each, np.ndarray)]
    limits = [np.iinfo(each) for each in dtypes if each.kind in "iu"]
    return any(not x.min <= each <= x.max for x in limits for each in operands if type(each) is int)


def note_ufunc(recording: Recording, ufunc: Any, operands: Sequence[Any], out: Any = None) -> Any:
    def choose(corners: Sequence[Any], outputs: Sequence[DType]) -> Kernel | None:
        kernel = loops.kernel_of(ufunc, corners, outputs)
        if not kernel or _depends_on_layout(ufunc, kernel, operands, out):
            return None
        # For a negative exponent, this loop takes the GIL and raises.
        may_raise = ufunc is np.power and outputs[0].kind == "i" and shape_of(operands[1])
        return None if may_raise else kernel

    if not loops.is_numpys(ufunc) or (
        out is not None and (corner_for(out) is None or not shape_of(out))
    ):
        return None
    if _compares_out_of_range(ufunc, operands):
        return None
    return _note(recording, (ufunc.__name__,) * 2, ufunc, choose, operands, out)


def note_as_numpy_would(
    recording: Recording, function: Callable[..., Any], operands: Sequence[Any], out: Any = None
) -> Any:
    """For a function that picks one of several ufuncs. None may be among the operands."""
    corners = [corner_for(each) for each in operands]
    if any(x is None and operand is not None for x, operand in zip(corners, operands, strict=True)):
        return None
    if any(type(each) is np.bool_ for each in operands):  # Older releases warn of such a power.
        return None
    if not (asked := loops.ask_numpy(function, corners)):
        return None
    return note_ufunc(recording, asked[0], [operands[place] for place in asked[1]], out)


def note_where(recording: Recording, operands: Sequence[Any]) -> Any:
    def choose(_: object, outputs: Sequence[DType]) -> Kernel:
        (dtype,) = outputs
        return Kernel(_core.select_loop(dtype.itemsize), [loops.BOOL, dtype, dtype], outputs)

    return _note(recording, ("where", None), np.where, choose, operands)


def _choose_conversion(corners: Sequence[Any], outputs: Sequence[DType]) -> Kernel | None:
    loop = loops.conversion(corners[0].dtype, outputs[0])
    return Kernel(loop, [corners[0].dtype], outputs) if loop else None


def note_astype(recording: Recording, value: Any, dtype: DType, order: Any, name: str) -> Any:
    if not loops.conversion(value.dtype, dtype) or order not in ("K", "C", "F"):
        return None
    return _note(
        recording, (name, CAST), lambda x: x.astype(dtype, order), _choose_conversion, [value]
    )


def note_assignment(recording: Recording, out: Any, value: Any) -> Any:
    view = view_of(value)
    if view is None or view.buffer.node is None or view.shape != out.shape:
        return None
    names = ("assignment", CAST)
    return _note(recording, names, np.array, _choose_conversion, [value], out, "unsafe")
