"""The arguments of `tiled`, and the choice of its way."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from shoal._base.arguments import parse_size
from shoal._tiles import worth
from shoal._tiles.fused import call as fused
from shoal._tiles.fused.passes import Settings, log
from shoal._tiles.out import Out
from shoal._tiles.reach import Reach

if TYPE_CHECKING:
    from shoal._pool.pool import Pool

# On fewer elements, noting a step takes longer than fusing it saves.
_LEAST_FUSED = 1 << 18
_MOST_THREADS = 1 << 16


def tiled(
    f: Callable[..., Any],
    *arrays: Any,
    out: Any = None,
    pool: Pool | None = None,
    tile_bytes: int | Literal["auto"] = "auto",
    threads: int | Literal["auto"] = "auto",
    by_rows: bool = False,
) -> Any:
    """Gives `f(*arrays)`. Its element-wise steps run fused, on tiles that stay in the cache.

    Args:
        out: Takes the result, and is returned; a tuple for several. It may be one of `arrays`.
        pool: With `by_rows`, its workers take the tiles. Otherwise it gives the number of threads.
        tile_bytes: Of a tile's inputs together. "auto" goes by the CPU's caches.
        threads: For fused steps. "auto" is this process's share of the CPUs.
        by_rows: Promises that `f` treats the rows of axis 0 independently, and returns as many rows
            as it got. `f` itself is then called on each tile.
    """
    if not callable(f):
        raise TypeError(f"tiled: f must be callable, not {type(f).__name__}.")
    fixed = parse_size("tiled", "tile_bytes", tile_bytes)
    most_threads = parse_size("tiled", "threads", threads)
    workers = None if pool is None else _size_of(pool)
    target = None if out is None else Out(out)
    if by_rows:
        from shoal._tiles.rows.call import call as call_by_rows

        return call_by_rows(f, arrays, target, fixed, pool)
    least = _LEAST_FUSED if fixed is None else min(_LEAST_FUSED, max(fixed // 8, 2))
    size, item_bytes = _extent_of(arrays)
    if size >= least and (
        reach := _reach_to_record(f, arrays, size, None if fixed else size * item_bytes)
    ):
        settings = Settings(
            min(most_threads, _MOST_THREADS) if most_threads else workers, fixed, least
        )
        return fused.call(f, arrays, target, reach, settings)
    return target.take(f(*arrays)) if target else f(*arrays)


def _extent_of(arguments: Sequence[Any]) -> tuple[int, int]:
    """About how many elements the results have, and the bytes of each."""
    arrays = [each for each in arguments if type(each) is np.ndarray]
    sizes = itertools.zip_longest(*[each.shape[::-1] for each in arrays], fillvalue=1)
    # Steps on the narrowest types often give wider ones.
    return math.prod(map(max, sizes)), max([4, *[each.itemsize for each in arrays]])


def _reach_to_record(
    f: Any, arguments: Sequence[Any], size: int, nbytes: int | None
) -> Reach | None:
    """Nothing if `f` is better called as it is. Without `nbytes`, time does not matter."""
    if nbytes is None or worth.may_pay(f, nbytes):
        others = [each for each in arguments if not fused.can_have_stand_in(each)]
        # Looking at an object takes as long as a step on some hundred elements.
        reach = Reach([f, *others], max(size >> 9, 500))
        is_worth_it = nbytes is None or worth.pays(f, reach, nbytes)
        if reach.obstacle:
            log.debug("nothing fused, since the call involves %s", reach.obstacle)
            return None
        if is_worth_it:
            return reach
    log.debug("nothing fused, since that would not pay for arrays of this size")
    return None


def _size_of(pool: Any) -> int:
    from shoal._pool.pool import Pool

    if not isinstance(pool, Pool):
        kind = type(pool)
        raise TypeError(f"tiled: pool must be a shoal.Pool, not {kind.__module__}.{kind.__name__}.")
    return pool._runtime.workers
