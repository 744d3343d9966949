"""The values that noted steps will give. A node's value never changes."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from shoal import _core
from shoal._tiles.fused.float_errors import Step

Array: TypeAlias = "np.ndarray[Any, Any]"
DType: TypeAlias = "np.dtype[Any]"
Shape: TypeAlias = "tuple[int, ...]"
Index: TypeAlias = "tuple[slice | int | None, ...]"
"""A basic one, with an entry for each axis."""

HEAVY = 12
"""The cost of a step such as `exp`, where an addition has 1."""


@dataclasses.dataclass(eq=False)
class Loan:
    """Memory that the function has made, and that nodes still read after it may have dropped it."""

    array: Array
    owner: weakref.ref[Any]

    @property
    def is_abandoned(self) -> bool:
        return self.owner() is None


@dataclasses.dataclass(eq=False)
class Node:
    """A leaf has an `array`, which broadcasts to the shape of the nodes that read it. Any other
    node has a `loop`, and the shape of those nodes."""

    shape: Shape
    dtype: DType
    array: Array | None = None
    loan: Loan | None = None
    loop: _core.Loop | None = None
    inputs: Sequence[Node] = ()
    step: Step | None = None
    outputs: Sequence[DType] = ()
    """Of a loop with several, of which this node is number `output`."""
    output: int = 0
    cost: int = 0
    """Of computing it from its leaves."""
    runs: int = 0

    @classmethod
    def leaf(cls, array: Array, loan: Loan | None = None) -> Node:
        return cls(array.shape, array.dtype, array, loan)

    def turn_into_leaf(self, array: Array, loan: Loan | None) -> None:
        self.array, self.loan = array, loan
        self.loop, self.inputs, self.step, self.cost = None, (), None, 0

    def sliced(self, index: Index, shape: Shape) -> Node:
        """The same steps on that part of each leaf, which has this shape."""
        made: dict[Node, Node] = {}
        for node in in_order([self]):
            if node.array is None:
                inputs = [made[each] for each in node.inputs]
                made[node] = dataclasses.replace(node, shape=shape, inputs=inputs)
            elif node.array.ndim:
                made[node] = Node.leaf(np.broadcast_to(node.array, self.shape)[index], node.loan)
            else:
                made[node] = node
        return made[self]

    def left_out_by(self, index: Index) -> Iterator[Node]:
        """Slabs with all elements that `index` leaves out. Its slices must have no gaps."""
        entries = (each for each in index if each is not None)
        for axis, (entry, size) in enumerate(zip(entries, self.shape, strict=True)):
            taken = range(size)[entry if isinstance(entry, slice) else slice(entry, entry + 1)]
            low, high = sorted((taken[0], taken[-1]))
            for start, stop in ((0, low), (high + 1, size)):
                if start < stop:
                    shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
                    yield self.sliced((*[slice(None)] * axis, slice(start, stop)), shape)


def in_order(roots: Iterable[Node]) -> dict[Node, None]:
    """They and all that they read, each after its inputs."""
    found: dict[Node, None] = {}
    waiting = [*roots][::-1]
    while waiting:
        for each in waiting[-1].inputs:
            if each not in found:
                waiting.append(each)
                break
        else:
            found[waiting.pop()] = None
    return found


def readers(roots: Iterable[Node], arrays: Sequence[Array]) -> set[Node]:
    """Of the roots and what they read, those that may depend on the memory of `arrays`."""
    found: set[Node] = set()
    for node in in_order(roots):
        if node.array is None:
            if not found.isdisjoint(node.inputs):
                found.add(node)
        elif any(np.may_share_memory(node.array, each) for each in arrays):
            found.add(node)
    return found
