"""One call by rows, and its way without a pool."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from shoal import _core
from shoal._tiles.out import Out
from shoal._tiles.reach import survey
from shoal._tiles.rows.aliasing import is_overwritten_early
from shoal._tiles.rows.results import Array, Outputs
from shoal._tiles.rows.task import Sizing, TileTask

if TYPE_CHECKING:
    from shoal._pool.pool import Pool

# From this size on, NumPy computes `a * temporary` as `temporary *= a`. With fused multiply-adds,
# that changes the last bit of a complex product.
_ELISION_BYTES = 256 << 10


def call(
    f: Callable[..., Any],
    arrays: tuple[Any, ...],
    out: Out | None,
    fixed: int | None,
    pool: Pool | None,
) -> Any:
    inputs = _parse_arrays(arrays)
    outputs = None if out is None else Outputs.given(out, len(inputs[0]))
    if out is None and pool is None:
        return _run_here(f, inputs, None, _sizing_for(inputs, fixed, 1))
    reach = survey(f)
    if out is not None:
        if any(np.may_share_memory(x, each) for x in reach.arrays for each in out.arrays):
            return out.take(call(f, arrays, None, fixed, pool))
        inputs = [
            each.copy() if any(is_overwritten_early(each, o) for o in out.arrays) else each
            for each in inputs
        ]
    # Each worker's copy of a generator would give the same numbers.
    if pool is None or reach.generators:
        return _run_here(f, inputs, outputs, _sizing_for(inputs, fixed, 1))
    from shoal._tiles.rows import pooled

    return pooled.run(
        pool, f, reach, inputs, outputs, _sizing_for(inputs, fixed, pool._runtime.local_workers)
    )


def _run_here(f: Any, inputs: list[Array], outputs: Outputs | None, sizing: Sizing) -> Any:
    work, count = TileTask(f, sizing), len(inputs[0])
    done = work.first_rows(inputs)
    form, results = work.call(inputs, 0, done)
    outputs = outputs or Outputs.like(form, results, count, np.empty)
    outputs.store(0, done, results)
    del results
    work.run(inputs, outputs, done, count)
    return outputs.result()


def _sizing_for(inputs: list[Array], fixed: int | None, workers: int) -> Sizing:
    row_bytes = sum(each.itemsize * math.prod(each.shape[1:]) for each in inputs)
    total = row_bytes * len(inputs[0])
    if total <= _core.smallest_tile:  # Not worth a look at the machine.
        return Sizing(row_bytes, fixed, (_core.smallest_tile,) * 3, 1, False)
    proposal, cache_bytes = _core.propose_tiles(workers)
    return Sizing(row_bytes, fixed, proposal, _least_rows(inputs), total > cache_bytes)


def _least_rows(inputs: list[Array]) -> int:
    """Those with which a complex temporary is large enough to round as the whole array's does."""
    widths = [
        math.prod(each.shape[1:]) * each.itemsize * (2 if each.dtype.kind == "f" else 1)
        for each in inputs
        if each.dtype.kind in "fc" and each.size
    ]
    if not widths:
        return 1
    # An input that is far narrower than the others must not blow the tile up.
    widest = max(each.nbytes for each in inputs) // len(inputs[0])
    return -(-_ELISION_BYTES // max(min(widths), widest // 2))


def _parse_arrays(arrays: tuple[Any, ...]) -> list[Array]:
    if not arrays:
        raise TypeError("tiled: give at least one array.")
    inputs = [np.asarray(each) if isinstance(each, list | tuple) else each for each in arrays]
    for place, each in enumerate(inputs):
        if not isinstance(each, np.ndarray):
            raise TypeError(
                f"tiled: array {place} is a {type(each).__name__}, not a NumPy array. Convert it, "
                "or bind it to f if it is the same for all rows."
            )
        if each.ndim == 0:
            raise ValueError(f"tiled: array {place} has no axis to cut. Bind it to f instead.")
        if len(each) != len(inputs[0]):
            raise ValueError(
                f"tiled: array {place} has length {len(each)}, but array 0 has {len(inputs[0])}. "
                "All must have the same number of rows."
            )
    return [np.asarray(each) if type(each) is np.memmap else each for each in inputs]
