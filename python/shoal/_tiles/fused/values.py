"""The arrays that stand-ins stand for."""

from __future__ import annotations

import dataclasses
import math
import weakref
from typing import TYPE_CHECKING, Any

from shoal._errors import Error
from shoal._tiles.fused.graph import Array, Index, Loan, Node, Shape

if TYPE_CHECKING:
    from shoal._tiles.fused.recording import Recording


@dataclasses.dataclass(eq=False)
class Buffer:
    """What an array and its views share. It lives for as long as one of their stand-ins does."""

    recording: Recording
    array: Array | None = None
    """Its memory, if it has any yet."""
    corner: Array | None = None
    """Otherwise, a small array with its dtype and order."""
    node: Node | None = None
    """Its value, unless that is in `array`."""
    is_argument: bool = False
    uses_left: int = 0
    """How often the function is likely to use it again."""
    small_uses: int = 0
    _loan: Loan | None = None

    def loan(self) -> Loan | None:
        if self._loan is None and self.array is not None and not self.is_argument:
            self._loan = Loan(self.array, weakref.ref(self))
            self.recording.loans.add(self._loan)
        return self._loan


@dataclasses.dataclass(eq=False, slots=True)
class View:
    """A stand-in's part of a buffer."""

    buffer: Buffer
    shape: Shape
    corner: Array
    is_whole: bool
    index: Index | None = None
    """Into the buffer, if that has no memory yet."""
    base: Any = None
    """The stand-in that this is a view of. As in NumPy, it then is no temporary."""
    _array: Array | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.corner.itemsize

    def memory(self) -> Array:
        """It holds the view's value only while the buffer has no node."""
        if self._array is None:
            if (whole := self.buffer.array) is None:
                raise Error("tiled: this array has no value, since its call was interrupted.")
            self._array = whole if self.index is None else whole[self.index]
        return self._array

    def has_memory(self) -> bool:
        return self._array is not None or self.buffer.array is not None
