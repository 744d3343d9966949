"""Tiles on a pool. A worker gets a stretch of rows at a time, and cuts that into tiles itself."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from shoal import _core
from shoal._pool.pool import Pool
from shoal._pool.runtime import on_this_node
from shoal._pool.values.arrays import is_shared, shared_array
from shoal._tiles.reach import Reach
from shoal._tiles.rows.bindings import Bindings
from shoal._tiles.rows.results import Array, Form, Outputs
from shoal._tiles.rows.task import Sizing, StoppedError, TileTask

# Rows of ordinary arrays travel with their stretch, so that stretch must be short.
_MOST_SENT_BYTES = 4 << 20
# A smaller result is not worth a descriptor.
_LEAST_SHARED_BYTES = 4 << 20

Stretch: TypeAlias = "tuple[int, int, list[Array]]"
"""Its first row, its end, and those rows of the arrays that are not shared."""
Changes: TypeAlias = "dict[int, Array]"
"""The rows that the function has changed in its copies of inputs, by the inputs' places."""
Done: TypeAlias = "tuple[int, int, list[Array], Changes]"


@dataclasses.dataclass
class _Task:
    """Reaches each worker once, so that its probe lasts. Arrays that are not shared are empty."""

    work: TileTask
    bindings: Bindings
    inputs: Sequence[Array]
    outputs: Outputs
    stop: Array = dataclasses.field(default_factory=lambda: shared_array(1, bool))
    errstate: Any = dataclasses.field(default_factory=np.geterr)

    @property
    def __name__(self) -> str:
        """For schedules and traces."""
        return getattr(self.work.f, "__name__", "tiled")

    def __call__(self, stretch: Stretch) -> Done | None:
        if self.stop[0]:
            return None
        try:
            with np.errstate(**self.errstate), self.bindings.in_force():
                return self._run(*stretch)
        except StoppedError:
            return None
        except BaseException:
            self.stop[0] = True
            raise

    def _run(self, begin: int, end: int, sent: list[Array]) -> Done:
        inputs = [_rows_of(each, begin, end) if len(each) else sent.pop(0) for each in self.inputs]
        targets = [
            _rows_of(each, begin, end)
            if len(each)
            else np.empty((end - begin, *each.shape[1:]), each.dtype)
            for each in self.outputs.arrays
        ]
        outputs = dataclasses.replace(self.outputs, arrays=targets)
        before = _contents_of(inputs)
        self.work.run(inputs, outputs, 0, end - begin, self.stop)
        pairs = zip(targets, self.outputs.arrays, strict=True)
        return (
            begin,
            end,
            [target for target, whole in pairs if not len(whole)],
            _changes(inputs, before),
        )


def _first_tile(
    work: TileTask, bindings: Bindings, errstate: Any, inputs: list[Array]
) -> tuple[Form, Sequence[Array], Changes]:
    before = _contents_of(inputs)
    with np.errstate(**errstate), bindings.in_force():
        return *work.call(inputs, 0, len(inputs[0])), _changes(inputs, before)


def _contents_of(inputs: Sequence[Array]) -> dict[int, bytes]:
    return {place: each.tobytes("A") for place, each in enumerate(inputs) if not is_shared(each)}


def _changes(inputs: Sequence[Array], before: dict[int, bytes]) -> Changes:
    return {
        place: inputs[place] for place, old in before.items() if inputs[place].tobytes("A") != old
    }


def _take_over(changes: Changes, inputs: Sequence[Array], begin: int) -> None:
    for place, rows in changes.items():
        inputs[place][begin : begin + len(rows)] = rows


def _rows_of(shared: Array, begin: int, end: int) -> Array:
    _core.prefault(rows := shared[begin:end])
    return rows


@on_this_node()  # Its workers write to shared arrays.
def run(
    pool: Pool,
    f: Callable[..., Any],
    reach: Reach,
    inputs: list[Array],
    outputs: Outputs | None,
    sizing: Sizing,
) -> Any:
    work, count, done = TileTask(f, sizing), len(inputs[0]), 0
    bindings = Bindings(f, reach, pool._runtime.options.initializer)
    # A stretch that is tried again must not find its inputs changed.
    inputs = [each.view() for each in inputs]
    spared = [each for each in inputs if is_shared(each) and pool._runtime.options.retries]
    for each in spared:
        each.flags.writeable = False
    if outputs is None or count == 0:
        done = work.first_rows(inputs)
        first = [each[:done] for each in inputs]
        form, results, changes = pool.apply(_first_tile, (work, bindings, np.geterr(), first))
        _take_over(changes, inputs, 0)
        are_shared = all(map(is_shared, inputs))
        is_large = sum(each.nbytes for each in results) * count > _LEAST_SHARED_BYTES * done
        may_share = are_shared and not any(each.dtype.hasobject for each in results)
        make: Any = shared_array if is_large and may_share else np.empty
        outputs = outputs or Outputs.like(form, results, count, make)
        outputs.store(0, done, results)
    if done < count:
        _run_rest(pool, work, bindings, inputs, outputs, done, spared)
    return outputs.result()


def _run_rest(
    pool: Pool,
    work: TileTask,
    bindings: Bindings,
    inputs: list[Array],
    outputs: Outputs,
    done: int,
    spared: list[Array],
) -> None:
    def is_in_place(out: Array) -> bool:
        return is_shared(out) and not any(np.may_share_memory(out, each) for each in spared)

    sent = [each for each in inputs if not is_shared(each)]
    received = [each for each in outputs.arrays if not is_in_place(each)]
    targets = [each if is_in_place(each) else each[:0] for each in outputs.arrays]
    shared = [each if is_shared(each) else each[:0] for each in inputs]
    task = _Task(work, bindings, shared, dataclasses.replace(outputs, arrays=targets))

    count = len(inputs[0])
    moved_per_row = sum(each.nbytes for each in sent + received) // count
    longest = _MOST_SENT_BYTES // moved_per_row if moved_per_row else count
    first = [] if done else [(0, work.first_rows(inputs))]
    bounds = itertools.chain(
        first, _cut(done or first[0][1], count, work, longest, pool._runtime.local_workers)
    )
    stretches = (
        (begin, end, [each[begin:end] for each in sent])
        for begin, end in itertools.takewhile(lambda _: not task.stop[0], bounds)
    )
    method = pool.imap_unordered if moved_per_row else pool.map
    results: Any = None
    try:
        results = method(task, stretches, 1, return_exceptions=True)
        _collect(results, inputs, received, task.stop)
    finally:
        task.stop[0] = True
        if hasattr(results, "_cancel"):  # An imap may have been interrupted.
            results._cancel()
        del results


def _collect(
    results: Iterable[Any], inputs: list[Array], received: list[Array], stop: Array
) -> None:
    """Raises the first failure, but only once no worker is left that could write."""
    failure = None
    for result in results:
        if isinstance(result, BaseException):
            failure, stop[0] = result if failure is None else failure, True
        elif result is not None:
            _take_over(result[3], inputs, result[0])
            for array, rows in zip(received, result[2], strict=True):
                array[result[0] : result[1]] = rows
    try:
        if failure is not None:
            raise failure
    finally:  # A cycle through this frame would keep the arrays alive.
        failure, result, results = None, None, ()


def _cut(
    begin: int, end: int, work: TileTask, longest: int, workers: int
) -> Iterator[tuple[int, int]]:
    """Whole tiles, and fewer of them towards the end, so that the workers finish together."""
    tile = work.tiler.next_rows(end)
    while begin < end:
        rows = min((end - begin) // (2 * workers), longest)
        stop = begin + max(rows - rows % tile, tile)
        if end - stop < min(work.sizing.least_rows, tile):
            stop = end
        yield begin, stop
        begin = stop
