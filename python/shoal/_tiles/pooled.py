"""Tiles on a pool. A worker gets a stretch of rows at a time, and cuts that into tiles itself."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from shoal import _core
from shoal._pool.arrays import is_shared, shared_array
from shoal._pool.pool import Pool
from shoal._tiles.results import Array, Outputs
from shoal._tiles.work import Sizing, Work

# Rows of ordinary arrays travel with their stretch, so that stretch must be short.
_MOST_SENT_BYTES = 4 << 20
# A smaller result is not worth a descriptor.
_LEAST_SHARED_BYTES = 4 << 20


@dataclasses.dataclass
class _Task:
    """Reaches each worker once, so that its probe lasts. Arrays that are not shared are empty."""

    work: Work
    inputs: Sequence[Array]
    outputs: Outputs

    @property
    def __name__(self) -> str:
        """For schedules and traces."""
        return getattr(self.work.f, "__name__", "tiled")

    def __call__(self, stretch: tuple[int, int, list[Array]]) -> tuple[int, int, list[Array]]:
        begin, end, sent = stretch
        inputs = [_rows_of(each, begin, end) if len(each) else sent.pop(0) for each in self.inputs]
        targets = [
            _rows_of(each, begin, end)
            if len(each)
            else np.empty((end - begin, *each.shape[1:]), each.dtype)
            for each in self.outputs.arrays
        ]
        self.work.run(inputs, dataclasses.replace(self.outputs, arrays=targets), 0, end - begin)
        pairs = zip(targets, self.outputs.arrays, strict=True)
        return begin, end, [target for target, whole in pairs if not len(whole)]


def _rows_of(shared: Array, begin: int, end: int) -> Array:
    _core.prefault(rows := shared[begin:end])
    return rows


def size_of(pool: Any) -> int:
    if not isinstance(pool, Pool):
        kind = type(pool)
        raise TypeError(f"tiled: pool must be a shoal.Pool, not {kind.__module__}.{kind.__name__}.")
    return pool._crew.workers


def run(
    pool: Pool, f: Callable[..., Any], inputs: list[Array], outputs: Outputs | None, sizing: Sizing
) -> Any:
    work, count, done = Work(f, sizing), len(inputs[0]), 0
    if outputs is None or count == 0:
        done = work.first_rows(inputs)
        form, results = pool.apply(work.call, ([each[:done] for each in inputs], 0, done))
        if not results and count > 0 and not any(map(is_shared, inputs)):
            raise TypeError("tiled: f returned nothing, and its workers got copies of its arrays.")
        is_large = sum(each.nbytes for each in results) * count > _LEAST_SHARED_BYTES * done
        may_share = all(map(is_shared, inputs)) and not any(r.dtype.hasobject for r in results)
        make: Any = shared_array if is_large and may_share else np.empty
        outputs = outputs or Outputs.like(form, results, count, make)
        outputs.store(0, done, results)
    if done < count:
        _run_rest(pool, work, inputs, outputs, done)
    return outputs.result()


def _run_rest(pool: Pool, work: Work, inputs: list[Array], outputs: Outputs, done: int) -> None:
    # A stretch that is tried again must not find its inputs overwritten.
    spared = inputs if pool._crew.options.retries else []
    in_place = [
        is_shared(each) and not any(np.may_share_memory(each, other) for other in spared)
        for each in outputs.arrays
    ]
    pairs = list(zip(outputs.arrays, in_place, strict=True))
    sent = [each for each in inputs if not is_shared(each)]
    received = [each for each, is_in_place in pairs if not is_in_place]
    task = _Task(
        work,
        [each if is_shared(each) else each[:0] for each in inputs],
        dataclasses.replace(outputs, arrays=[each if it else each[:0] for each, it in pairs]),
    )
    count, failures = len(inputs[0]), list[BaseException]()
    moved_per_row = sum(each.nbytes for each in sent + received) // count
    longest = _MOST_SENT_BYTES // moved_per_row if moved_per_row else count

    def stretches() -> Iterator[tuple[int, int, list[Array]]]:
        first = [] if done else [(0, work.first_rows(inputs))]
        rest = _cut(done or first[0][1], count, work, longest, size_of(pool))
        for begin, end in itertools.chain(first, rest):
            if failures:
                return
            yield begin, end, [each[begin:end] for each in sent]

    # All that have started are awaited, so that no worker writes after this has returned.
    method = pool.imap_unordered if moved_per_row else pool.map
    results: Any = method(task, stretches(), 1, return_exceptions=True)
    try:
        for result in results:
            if isinstance(result, BaseException):
                failures.append(result)
                continue
            for array, rows in zip(received, result[2], strict=True):
                array[result[0] : result[1]] = rows
    finally:
        if call := getattr(results, "_call", None):
            call.job.cancel()
    if failures:
        raise failures[0]


def _cut(begin: int, end: int, work: Work, longest: int, workers: int) -> Iterator[tuple[int, int]]:
    """Whole tiles, and fewer of them towards the end, so that the workers finish together."""
    tile = work.tiler.next_rows(end)
    while begin < end:
        rows = min((end - begin) // (2 * workers), longest)
        stop = begin + max(rows - rows % tile, tile)
        if end - stop < min(work.sizing.least_rows, tile):
            stop = end
        yield begin, stop
        begin = stop
