"""Tiles on a pool. A worker gets a stretch of rows at a time, and cuts that into tiles itself."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from shoal import _core
from shoal._pool.pool import Pool
from shoal._pool.values.arrays import is_shared, shared_array
from shoal._tiles.results import Array, Outputs
from shoal._tiles.task import Sizing, StoppedError, TileTask

# Rows of ordinary arrays travel with their stretch, so that stretch must be short.
_MOST_SENT_BYTES = 4 << 20
# A smaller result is not worth a descriptor.
_LEAST_SHARED_BYTES = 4 << 20

Stretch: TypeAlias = "tuple[int, int, list[Array]]"
"""Its first row, its end, and those rows of the arrays that are not shared."""


@dataclasses.dataclass
class _Task:
    """Reaches each worker once, so that its probe lasts. Arrays that are not shared are empty."""

    work: TileTask
    inputs: Sequence[Array]
    outputs: Outputs
    stop: Array = dataclasses.field(default_factory=lambda: shared_array(1, bool))
    errstate: Any = dataclasses.field(default_factory=np.geterr)

    @property
    def __name__(self) -> str:
        """For schedules and traces."""
        return getattr(self.work.f, "__name__", "tiled")

    def __call__(self, stretch: Stretch) -> Stretch | None:
        if self.stop[0]:
            return None
        try:
            return _under(self.errstate, self._run, *stretch)  # type: ignore[no-any-return]
        except StoppedError:
            return None
        except BaseException:
            self.stop[0] = True
            raise

    def _run(self, begin: int, end: int, sent: list[Array]) -> Stretch:
        inputs = [_rows_of(each, begin, end) if len(each) else sent.pop(0) for each in self.inputs]
        targets = [
            _rows_of(each, begin, end)
            if len(each)
            else np.empty((end - begin, *each.shape[1:]), each.dtype)
            for each in self.outputs.arrays
        ]
        outputs = dataclasses.replace(self.outputs, arrays=targets)
        self.work.run(inputs, outputs, 0, end - begin, self.stop)
        pairs = zip(targets, self.outputs.arrays, strict=True)
        return begin, end, [target for target, whole in pairs if not len(whole)]


def _under(errstate: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    with np.errstate(**errstate):
        return function(*arguments)


def _rows_of(shared: Array, begin: int, end: int) -> Array:
    _core.prefault(rows := shared[begin:end])
    return rows


def size_of(pool: Any) -> int:
    if not isinstance(pool, Pool):
        kind = type(pool)
        raise TypeError(f"tiled: pool must be a shoal.Pool, not {kind.__module__}.{kind.__name__}.")
    return pool._runtime.workers


def run(
    pool: Pool, f: Callable[..., Any], inputs: list[Array], outputs: Outputs | None, sizing: Sizing
) -> Any:
    work, count, done = TileTask(f, sizing), len(inputs[0]), 0
    # A stretch that is tried again must not find its inputs changed.
    inputs = [each.view() for each in inputs]
    spared = inputs if pool._runtime.options.retries else []
    for each in spared:
        each.flags.writeable = False
    if outputs is None or count == 0:
        done = work.first_rows(inputs)
        first = [each[:done] for each in inputs]
        form, results = pool.apply(_under, (np.geterr(), work.call, first, 0, done))
        are_shared = all(map(is_shared, inputs))
        if not results and count > 0 and not are_shared:
            raise TypeError("tiled: f returned nothing, and its workers got copies of its arrays.")
        is_large = sum(each.nbytes for each in results) * count > _LEAST_SHARED_BYTES * done
        may_share = are_shared and not any(each.dtype.hasobject for each in results)
        make: Any = shared_array if is_large and may_share else np.empty
        outputs = outputs or Outputs.like(form, results, count, make)
        outputs.store(0, done, results)
    if done < count:
        _run_rest(pool, work, inputs, outputs, done, spared)
    return outputs.result()


def _run_rest(
    pool: Pool,
    work: TileTask,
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
    task = _Task(work, shared, dataclasses.replace(outputs, arrays=targets))

    count = len(inputs[0])
    moved_per_row = sum(each.nbytes for each in sent + received) // count
    longest = _MOST_SENT_BYTES // moved_per_row if moved_per_row else count
    first = [] if done else [(0, work.first_rows(inputs))]
    bounds = itertools.chain(first, _cut(done or first[0][1], count, work, longest, size_of(pool)))
    stretches = (
        (begin, end, [each[begin:end] for each in sent])
        for begin, end in itertools.takewhile(lambda _: not task.stop[0], bounds)
    )
    method = pool.imap_unordered if moved_per_row else pool.map
    results: Any = None
    try:
        results = method(task, stretches, 1, return_exceptions=True)
        _collect(results, received, task.stop)
    finally:
        task.stop[0] = True
        if hasattr(results, "_cancel"):  # An imap may have been interrupted.
            results._cancel()
        del results


def _collect(results: Iterable[Any], received: list[Array], stop: Array) -> None:
    """Raises the first failure, but only once no worker is left that could write."""
    failure = None
    for result in results:
        if isinstance(result, BaseException):
            failure, stop[0] = result if failure is None else failure, True
        elif result is not None:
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
