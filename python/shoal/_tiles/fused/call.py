"""One call of a function on stand-ins."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import shoal._tiles.fused.stand_in  # noqa: F401  (It makes their type.)
from shoal._tiles.fused import loops
from shoal._tiles.fused.graph import Array
from shoal._tiles.fused.layout import can_take_results, is_plain
from shoal._tiles.fused.operands import view_of
from shoal._tiles.fused.passes import Settings, Store, log
from shoal._tiles.fused.recording import Recording
from shoal._tiles.fused.steps import CAST, begin_step, converted
from shoal._tiles.fused.values import Buffer
from shoal._tiles.out import Out
from shoal._tiles.reach import Reach


def can_have_stand_in(value: Any) -> bool:
    return type(value) is np.ndarray and value.ndim > 0 and value.size > 0 and is_plain(value)


def call(
    f: Callable[..., Any],
    arguments: Sequence[Any],
    out: Out | None,
    reach: Reach,
    settings: Settings,
) -> Any:
    """`reach` is that of `f` and the arguments that can have no stand-in, and has no obstacle."""
    arrays = {id(each): each for each in arguments if can_have_stand_in(each)}
    recording = Recording(reach, settings)
    stand_ins = _stand_ins_for(recording, list(arrays.values()), reach)
    result, writes = None, []
    try:
        result = f(*[stand_ins.get(id(each), each) for each in arguments])
        if out and (writes := _writes_to(recording, out, result)):
            result = None  # So that it needs no memory of its own.
        recording.finish(writes)
    except BaseException as error:
        result, writes = None, []
        _finish_after(recording, error)
        raise
    if out:
        return out.given if writes else out.take(result)
    return _with_arguments(result, {id(each): arrays[key] for key, each in stand_ins.items()})


def _stand_ins_for(recording: Recording, arrays: list[Array], reach: Reach) -> dict[int, Any]:
    """By the id of their arrays. Those that could change unseen get none."""
    groups: list[list[Array]] = []
    for array in arrays:
        touched = [each for each in groups if _overlap([array], each)]
        groups = [each for each in groups if not any(each is other for other in touched)]
        groups.append([*itertools.chain(*touched), array])
    found: dict[int, Any] = {}
    for group in groups:
        if not recording.is_pure and _overlap(group, reach.arrays):
            log.debug(
                "no stand-in for an argument of %s that is also bound to the function",
                group[0].shape,
            )
            continue
        # Writes can wait only where nothing else could read the memory meanwhile.
        is_alone = len(group) == 1 and not reach.has_objects
        buffer = Buffer(recording, group[0] if is_alone else None, is_argument=True)
        found |= {id(each): recording.stand_in_for(each, buffer) for each in group}
    return found


def _overlap(some: Sequence[Array], others: Sequence[Array]) -> bool:
    return any(np.may_share_memory(one, other) for one in some for other in others)


def _writes_to(recording: Recording, out: Out, result: Any) -> list[Store]:
    """Empty unless the last pass can write all results straight to `out`."""
    results = result if isinstance(result, tuple) else (result,)
    if len(results) != len(out.arrays):
        return []
    targets = [np.asarray(each) for each in out.arrays]
    for place, (value, target) in enumerate(zip(results, targets, strict=True)):
        if not (view := view_of(value)) or not view.is_whole or view.shape != target.shape:
            return []
        if not can_take_results(target) or _overlap([target], targets[:place]):
            return []
        dtypes = (value.dtype, target.dtype)
        if not np.can_cast(*dtypes, "same_kind") or not loops.conversion(*dtypes):
            return []
    recording.run_writes_to_arguments()
    if any(each._view.buffer.node is None for each in results):
        return []
    step = begin_step(recording, "out", CAST)
    if not step or recording.may_raise_late:  # After an error, `out` must be as it was.
        return []
    return [
        Store(converted(value._view.buffer.node, target.dtype, target.shape, step), target)
        for value, target in zip(results, targets, strict=True)
    ]


def _finish_after(recording: Recording, error: BaseException) -> None:
    """What the function has kept or changed gets its value all the same."""
    if recording.is_interrupted or not isinstance(error, Exception):
        traceback.clear_frames(error.__traceback__)  # Nobody waits for their variables.
        recording.unchecked.clear()
    try:
        recording.finish()
    finally:  # After a second Ctrl-C. Later, the arguments might have other values.
        recording.give_up()


def _with_arguments(result: Any, originals: dict[int, Array]) -> Any:
    """The stand-in for an argument has become a view of it."""
    if isinstance(result, tuple) and not originals.keys().isdisjoint(map(id, result)):
        items = [originals.get(id(each), each) for each in result]
        return tuple.__new__(type(result), items)
    if type(result) in (list, dict):
        for key, each in list(result.items() if type(result) is dict else enumerate(result)):
            result[key] = originals.get(id(each), each)
    return originals.get(id(result), result)
