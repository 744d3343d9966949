"""Groups of processes and their operations. group.pyi gives callers the exact types."""

from __future__ import annotations

import functools
import math
import pickle
from collections.abc import Callable
from typing import Any, NoReturn

from shoal import _core
from shoal._base import arrays as _arrays
from shoal._base import exit as _exit
from shoal._comm import numbers as _numbers
from shoal._comm.work import FROM_NO_RANK, SENT, Work, conclude

NO_RANK = _core.no_rank
"""A `dst` or `src` with which a send or a receive does nothing, as at the edge of a grid."""

_from_shared = functools.partial(_arrays.from_new, is_shared=True)


def _new_or(out: Any) -> Callable[[Any], Any]:
    """What makes the result of a call in which the core makes the array, unless it has `out`."""
    return _arrays.from_new if out is None else lambda _: out


def _dumps(value: object) -> bytes:
    """Pickles functions and classes by reference if it can, since ranks run the same program."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError):
        import cloudpickle

        data: bytes = cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        return data


class Group:
    """Processes that work together. Every `root`, `src` and `dst` is a rank within the group.

    Arrays are NumPy arrays or CPU PyTorch tensors, with any strides, and results are of the same
    kind. With `async_op=True`, a call returns a `Work` whose `wait` gives its result.

    All ranks must make the same collective calls in the same order. If they differ, each raises
    `MismatchError`; the root of a small broadcast may do so only in a later call. That, `PeerError`
    and `TimeoutError` break the group: from then on every call on every member raises the first
    cause.
    """

    __module__ = "shoal"
    __slots__ = ("__weakref__", "_core")

    def __init__(self, core: _core.Group) -> None:
        """Not for users: `shoal.world` and `split` make these."""
        self._core = core
        _exit.watch()

    @property
    def rank(self) -> int:
        return self._core.rank

    @property
    def size(self) -> int:
        return self._core.size

    def __repr__(self) -> str:
        return f"<shoal.Group {self._core.name!r}: rank {self.rank} of {self.size}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a shoal.Group cannot be pickled: it belongs to the process that joined it")

    def __deepcopy__(self, memo: object) -> Group:
        return self

    def __copy__(self) -> Group:
        return self

    def _part(self, core: _core.Group) -> Group:
        return type(self)(core)

    def barrier(self, *, async_op: bool = False) -> Any:
        """Returns once every rank has called it."""
        call = self._core.barrier(async_op)
        return Work(call) if async_op else None

    def all_reduce(
        self, x: Any, op: str = "sum", out: Any = None, *, async_op: bool = False
    ) -> Any:
        """Replaces `x` or `out` with the reduction of all ranks' `x`, and returns it.

        The result is bit-identical on each rank. A number gives a number. `op` is "sum", "prod",
        "min", "max", "avg", "band", "bor" or "bxor".
        """
        result = self._core.all_reduce(x, op, out, async_op)
        if result is NotImplemented:
            return _numbers.reduce(self._core, x, None, op, out, async_op)
        return Work(result) if async_op else result

    def reduce(
        self, x: Any, root: int = 0, op: str = "sum", out: Any = None, *, async_op: bool = False
    ) -> Any:
        """Like `all_reduce` on the root. The other ranks write nothing, and return `x`."""
        result = self._core.reduce(x, root, op, out, async_op)
        if result is NotImplemented:
            return _numbers.reduce(self._core, x, root, op, out, async_op)
        return Work(result) if async_op else result

    def broadcast(self, x: Any, root: int = 0, *, async_op: bool = False) -> Any:
        """Replaces `x` with the root's, and returns it. A number gives a number.

        A list or tuple of arrays travels as one message.
        """
        result = self._core.broadcast(x, root, async_op)
        if result is NotImplemented:
            return _numbers.broadcast(self._core, x, root, async_op)
        return Work(result) if async_op else result

    def all_gather(
        self, x: Any, out: Any = None, *, uneven: bool = False, async_op: bool = False
    ) -> Any:
        """Returns all ranks' `x` joined along axis 0, in `out` if given.

        With `uneven`, the ranks may have different numbers of rows.
        """
        if uneven:
            return conclude(self._core.gather_rows(x, None, out, async_op), _new_or(out), async_op)
        shape = _arrays.joined_shape(_arrays.shape_of("all_gather", x), self.size)
        out = _arrays.output("all_gather", x, out, shape)
        result = self._core.all_gather(x, out, 0, "sum", (), async_op)
        return Work(result) if async_op else result

    def reduce_scatter(
        self,
        x: Any,
        op: str = "sum",
        out: Any = None,
        *,
        counts: Any = None,
        async_op: bool = False,
    ) -> Any:
        """Reduces `x` over all ranks, and returns this rank's part of axis 0, in `out` if given.

        The parts are equal, or have as many rows as `counts` says. All ranks pass the same.
        """
        whole = _arrays.shape_of("reduce_scatter", x)
        if counts is None:
            shape, elements = _arrays.part_shape("reduce_scatter", whole, self.size), []
        else:
            rows = _arrays.parse_counts("reduce_scatter", counts, self.size, x)
            shape = (rows[self.rank], *whole[1:])
            elements = [each * math.prod(whole[1:]) for each in rows]
        out = _arrays.output("reduce_scatter", x, out, shape)
        result = self._core.reduce_scatter(x, out, 0, op, elements, async_op)
        return Work(result) if async_op else result

    def all_to_all(
        self, x: Any, out: Any = None, *, counts: Any = None, async_op: bool = False
    ) -> Any:
        """Returns the parts of axis 0 that each rank had for this one, joined in rank order.

        The parts are equal, or `counts` has the rows that this rank sends to each.
        """
        if counts is not None:
            rows = _arrays.parse_counts("all_to_all", counts, self.size, x)
            made = self._core.exchange_rows(x, rows, out, async_op)
            return conclude(made, _new_or(out), async_op)
        _arrays.part_shape("all_to_all", _arrays.shape_of("all_to_all", x), self.size)
        out = _arrays.output("all_to_all", x, out, tuple(x.shape))
        result = self._core.all_to_all(x, out, 0, "sum", (), async_op)
        return Work(result) if async_op else result

    def gather(
        self,
        x: Any,
        root: int = 0,
        out: Any = None,
        *,
        uneven: bool = False,
        async_op: bool = False,
    ) -> Any:
        """Like `all_gather` on the root. The other ranks ignore `out`, and return None."""
        root = self._core.root("gather", root)
        is_root = root == self.rank
        if uneven:
            made = self._core.gather_rows(x, root, out if is_root else None, async_op)
            return conclude(made, _new_or(out) if is_root else lambda _: None, async_op)
        shape = _arrays.joined_shape(_arrays.shape_of("gather", x), self.size)
        out = _arrays.output("gather", x, out, shape) if is_root else None
        result = self._core.gather(x, out, root, "sum", (), async_op)
        return Work(result) if async_op else result

    def scatter(
        self, x: Any, root: int = 0, out: Any = None, *, counts: Any = None, async_op: bool = False
    ) -> Any:
        """Returns this rank's part of axis 0 of the root's `x`, in `out` if given.

        The parts are equal, or have as many rows as the root's `counts` says. The other ranks pass
        None for `x`, and need no `counts`.
        """
        is_root = self._core.root("scatter", root) == self.rank
        rows = []
        if is_root:
            shape = _arrays.shape_of("scatter", x)
        if counts is not None:
            rows = _arrays.parse_counts("scatter", counts, self.size, x if is_root else None)
        elif is_root:
            _arrays.part_shape("scatter", shape, self.size)
        return conclude(self._core.scatter(x, root, out, rows, async_op), _new_or(out), async_op)

    def share(self, x: Any, root: int = 0, *, async_op: bool = False) -> Any:
        """Returns a read-only copy of the root's `x`, stored once for all. The others pass None."""
        return conclude(self._core.share(x, root, async_op), _from_shared, async_op)

    def empty(self, shape: Any, dtype: Any) -> Any:
        """Collective. Returns an array of this rank's own, which peers reduce where it lies.

        A PyTorch dtype gives a tensor.
        """
        extents = _arrays.parse_shape("empty", shape)
        code, is_tensor = _arrays.parse_dtype("empty", dtype)
        return _arrays.from_bytes(self._core.empty(extents, code), code, extents, is_tensor)

    def send(self, x: Any, dst: int, tag: int = 0, *, async_op: bool = False) -> Any:
        """Sends `x`. Up to 4 KiB is buffered while there is room; more waits for its receive."""
        sent = self._core.send(x, dst, tag, async_op)
        if not async_op:
            return None
        return SENT if sent is None else Work(sent)

    def recv(self, x: Any, src: int | None = None, tag: int = 0, *, async_op: bool = False) -> Any:
        """Fills `x` with a message that matches it, from `src` or any. Returns the sender."""
        received = self._core.recv(x, src, tag, async_op)
        if not async_op:
            return received
        return FROM_NO_RANK if received is None else Work(received)

    def sendrecv(self, x: Any, dst: int, y: Any, src: int | None, tag: int = 0) -> int:
        """Sends `x` and fills `y` at once, so that no order can deadlock. Returns the sender.

        The two arrays may overlap.
        """
        return self._core.sendrecv(x, dst, y, src, tag)

    def send_object(self, obj: Any, dst: int, tag: int = 0) -> None:
        """Sends `obj`, which is pickled. It waits as `send` does."""
        self._core.send_bytes(_dumps(obj), dst, tag)

    def recv_object(self, src: int | None = None, tag: int = 0) -> Any:
        """Returns an object from `send_object`, or None from `NO_RANK`."""
        data = self._core.recv_bytes(src, tag)
        return pickle.loads(data) if data else None

    def broadcast_object(self, obj: Any, root: int = 0) -> Any:
        """Returns the root's `obj`, which is pickled."""
        root = self._core.root("broadcast_object", root)
        if root != self.rank:
            return pickle.loads(self._core.broadcast_bytes(b"", root))
        self._core.broadcast_bytes(_dumps(obj), root)
        return obj

    def all_gather_object(self, obj: Any) -> list[Any]:
        """Returns every rank's `obj`, which is pickled, in rank order."""
        return [pickle.loads(each) for each in self._core.gather_bytes(_dumps(obj), None)]

    def gather_object(self, obj: Any, root: int = 0) -> list[Any] | None:
        """Like `all_gather_object` on the root. The other ranks return None."""
        root = self._core.root("gather_object", root)
        pickles = self._core.gather_bytes(_dumps(obj), root)
        return [pickle.loads(each) for each in pickles] if root == self.rank else None

    def split(self, color: int | None, key: int = 0) -> Any:
        """Collective. Returns a group of the ranks that passed this `color`, or None for None.

        Its ranks are ordered by `key`, and then by their rank here.
        """
        core = self._core.split(color, key)
        return None if core is None else self._part(core)
