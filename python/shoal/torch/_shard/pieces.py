"""Deals a step's work to the ranks of a node."""

from __future__ import annotations

import enum
import functools
import heapq
from typing import NamedTuple

# A call of the optimizer on one more tensor takes as long as this many more bytes would.
_COST_OF_A_PIECE = 96 << 10
# Runs then begin where a vector would in the whole tensor.
_ELEMENTS_IN_A_BLOCK = 64


class Cut(enum.Enum):
    """How finely an optimizer's step can be divided."""

    ELEMENTS = enum.auto()
    TENSORS = enum.auto()
    NONE = enum.auto()


class Piece(NamedTuple):
    position: int
    """Of the parameter."""
    run: tuple[int, int] | None
    """Its elements, in the order of the memory. None for the tensor as it is."""

    @property
    def is_first(self) -> bool:
        return self.run is None or self.run[0] == 0


@functools.lru_cache(maxsize=16)
def deal(
    sizes: tuple[tuple[int, int, int], ...], cut: Cut, tile_bytes: int, rank: int, ranks: int
) -> list[Piece]:
    """The pieces of `rank`. `sizes` has each parameter's position, elements and bytes for each."""
    if cut is Cut.NONE:
        return [Piece(position, None) for position, _, _ in sizes if rank == 0]
    total = sum(count * item for _, count, item in sizes)
    tile_bytes = max(min(tile_bytes, total // ranks), _COST_OF_A_PIECE)
    pieces: list[tuple[int, Piece]] = []
    for position, count, item in sizes:
        if cut is Cut.TENSORS or count * item <= tile_bytes:
            pieces.append((count * item, Piece(position, None)))
            continue
        step = tile_bytes // item // _ELEMENTS_IN_A_BLOCK * _ELEMENTS_IN_A_BLOCK
        runs = [(start, min(start + step, count)) for start in range(0, count, step)]
        pieces += [((stop - start) * item, Piece(position, (start, stop))) for start, stop in runs]

    loads = [(0, each) for each in range(ranks)]
    own = []
    for size, piece in sorted(pieces, key=lambda each: -each[0]):
        load, owner = loads[0]
        heapq.heapreplace(loads, (load + size + _COST_OF_A_PIECE, owner))
        if owner == rank:
            own.append(piece)
    return sorted(own)
