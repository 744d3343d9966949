"""A function on its way through rows, in this process or in a worker."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from shoal import _core
from shoal._tiles.rows.results import Array, Form, Outputs, unpack


@dataclasses.dataclass(frozen=True)
class Sizing:
    row_bytes: int
    fixed: int | None
    proposal: tuple[int, ...]
    least_rows: int
    outgrows_caches: bool
    """If the whole job does, its results would only push the temporaries out."""


class StoppedError(Exception):
    """The call has failed elsewhere, or was interrupted."""


class TileTask:
    def __init__(self, f: Callable[..., Any], sizing: Sizing) -> None:
        self.f, self.sizing = f, sizing
        self.tiler = _core.Tiler(sizing.row_bytes, sizing.fixed, sizing.proposal, sizing.least_rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return TileTask, (self.f, self.sizing)

    def first_rows(self, inputs: Sequence[Array]) -> int:
        """Unlike any other axis, so that a sum over axis 0 cannot pass for a tile's rows."""
        count = len(inputs[0])
        rows = self.tiler.next_rows(count)
        while 1 < rows < count and any(rows in each.shape[1:] for each in inputs):
            rows += 1 if self.sizing.fixed is None else -1
        return rows

    def call(self, inputs: Sequence[Array], begin: int, end: int) -> tuple[Form, Sequence[Array]]:
        return unpack(self.f(*[each[begin:end] for each in inputs]), end - begin)

    def run(
        self, inputs: Sequence[Array], outputs: Outputs, begin: int, end: int, stop: Any = (False,)
    ) -> None:
        """Raises StoppedError in place of a store once `stop[0]` is true."""
        # The kernel zeroes a new page through the cache, so its lines are there anyway.
        is_uncached = self.sizing.outgrows_caches and outputs.are_given

        def do_tile(first: int, last: int) -> None:
            _, results = self.call(inputs, first, last)
            if stop[0]:
                raise StoppedError
            outputs.store(first, last, results, is_uncached)

        self.tiler.run(begin, end, do_tile)
