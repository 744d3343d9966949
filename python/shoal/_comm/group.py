"""Groups of processes and their operations. group.pyi gives callers the exact types."""

from __future__ import annotations

import pickle
from typing import Any, NoReturn

from shoal import _core
from shoal._base import arrays as _arrays
from shoal._base import exit as _exit
from shoal._comm.work import Work, hold


def _outcome(work: _core.PendingCall | None, result: object) -> Any:
    return result if work is None else Work(work, lambda _: result)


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
    `MismatchError`. That, `PeerError` and `TimeoutError` break the group: from then on every call
    on every member raises the first cause.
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
        return _outcome(self._core.barrier(async_op), None)

    def all_reduce(self, x: Any, op: str = "sum", *, async_op: bool = False) -> Any:
        """Replaces `x` with its reduction over all ranks, bit-identical on each, and returns it.

        `op` is "sum", "prod", "min", "max", "avg", "band", "bor" or "bxor".
        """
        work = self._core.all_reduce(x, op, async_op)
        return x if work is None else _outcome(work, x)

    def reduce(self, x: Any, root: int = 0, op: str = "sum", *, async_op: bool = False) -> Any:
        """Like `all_reduce` on the root. The other ranks' `x` is untouched. Returns `x`."""
        return _outcome(self._core.reduce(x, root, op, async_op), x)

    def broadcast(self, x: Any, root: int = 0, *, async_op: bool = False) -> Any:
        """Replaces `x` with the root's, and returns it. A list or tuple travels as one message."""
        return _outcome(self._core.broadcast(x, root, async_op), x)

    def all_gather(self, x: Any, out: Any = None, *, async_op: bool = False) -> Any:
        """Returns all ranks' `x` joined along axis 0, in `out` if given."""
        shape = _arrays.joined_shape(_arrays.shape_of("all_gather", x), self.size)
        out = _arrays.output("all_gather", x, out, shape)
        return _outcome(self._core.all_gather(x, out, 0, "sum", async_op), out)

    def reduce_scatter(
        self, x: Any, op: str = "sum", out: Any = None, *, async_op: bool = False
    ) -> Any:
        """Reduces `x` over all ranks, and returns this rank's part of axis 0, in `out` if given."""
        shape = _arrays.part_shape(
            "reduce_scatter", _arrays.shape_of("reduce_scatter", x), self.size
        )
        out = _arrays.output("reduce_scatter", x, out, shape)
        return _outcome(self._core.reduce_scatter(x, out, 0, op, async_op), out)

    def all_to_all(self, x: Any, *, async_op: bool = False) -> Any:
        """Returns the parts of axis 0 that each rank had for this one, joined in rank order."""
        _arrays.part_shape("all_to_all", _arrays.shape_of("all_to_all", x), self.size)
        out = _arrays.output("all_to_all", x, None, tuple(x.shape))
        return _outcome(self._core.all_to_all(x, out, 0, "sum", async_op), out)

    def gather(self, x: Any, root: int = 0, *, async_op: bool = False) -> Any:
        """Returns all ranks' `x` joined along axis 0 on the root, and None elsewhere."""
        out = None
        if self._core.root("gather", root) == self.rank:
            out = _arrays.output(
                "gather", x, None, _arrays.joined_shape(_arrays.shape_of("gather", x), self.size)
            )
        return _outcome(self._core.gather(x, out, root, "sum", async_op), out)

    def scatter(self, x: Any, root: int = 0, *, async_op: bool = False) -> Any:
        """Returns this rank's part of axis 0 of the root's `x`. The other ranks pass None."""
        if self._core.root("scatter", root) == self.rank:
            _arrays.part_shape("scatter", _arrays.shape_of("scatter", x), self.size)
        made = self._core.scatter(x, root, async_op)
        if async_op:
            return Work(made, lambda parts: _arrays.from_bytes(*parts))
        return _arrays.from_bytes(*made)

    def share(self, x: Any, root: int = 0, *, async_op: bool = False) -> Any:
        """Returns a read-only copy of the root's `x`, stored once for all. The others pass None."""
        made = self._core.share(x, root, async_op)
        if async_op:
            return Work(made, lambda parts: _arrays.from_shared_bytes(*parts))
        return _arrays.from_shared_bytes(*made)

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
        return _outcome(sent, None) if async_op else None

    def recv(self, x: Any, src: int | None = None, tag: int = 0, *, async_op: bool = False) -> Any:
        """Fills `x` with a message that matches it, from `src` or any. Returns the sender."""
        received = self._core.recv(x, src, tag, async_op)
        return hold(received, is_receive=True) if async_op else received

    def broadcast_object(self, obj: Any, root: int = 0) -> Any:
        """Returns the root's `obj`, which is pickled."""
        root = self._core.root("broadcast_object", root)
        if root != self.rank:
            return pickle.loads(self._core.broadcast_bytes(b"", root))
        self._core.broadcast_bytes(_dumps(obj), root)
        return obj

    def all_gather_object(self, obj: Any) -> list[Any]:
        """Returns every rank's `obj`, which is pickled, in rank order."""
        return [pickle.loads(each) for each in self._core.all_gather_bytes(_dumps(obj))]

    def split(self, color: int | None, key: int = 0) -> Any:
        """Collective. Returns a group of the ranks that passed this `color`, or None for None.

        Its ranks are ordered by `key`, and then by their rank here.
        """
        core = self._core.split(color, key)
        return None if core is None else self._part(core)
