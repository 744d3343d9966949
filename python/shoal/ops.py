"""Collectives as operators: built once, then called on arrays, which they leave unchanged.

`group` is the name of a group of this rank. On PyTorch tensors the operators are differentiable.
The backward pass is then collective too, so an input requires grad on all ranks or on none.
"""

import operator as _operator
from collections.abc import Sequence as _Sequence
from typing import Any as _Any

from shoal import _core
from shoal._base import arrays as _arrays
from shoal._job.named_groups import get_group as _get_group

__all__ = ["AllGather", "AllReduce", "Broadcast", "ReduceOp", "ReduceScatter"]


class ReduceOp:
    """Names for the strings that `op` takes."""

    SUM = "sum"
    PROD = "prod"
    MIN = "min"
    MAX = "max"
    AVG = "avg"
    BAND = "band"
    BOR = "bor"
    BXOR = "bxor"


class _Operator:
    def __init__(self, group: str) -> None:
        self._name = type(self).__name__
        if not isinstance(group, str):
            raise TypeError(f"{self._name}: group must be a name, not {type(group).__name__}.")
        _get_group(group)
        self.group = group

    def infer_dtype(self, dtype: _Any) -> _Any:
        """The result's dtype, which is that of the input."""
        return dtype

    def __repr__(self) -> str:
        shown = (f"{key}={value!r}" for key, value in vars(self).items() if key[0] != "_")
        return f"{self._name}({', '.join(shown)})"

    def _call(self, *arrays: _Any) -> tuple[_Any, ...]:
        for each in arrays:
            _arrays.shape_of(self._name, each)
            _arrays.check_plain(self._name, each)
        if not any(getattr(each, "requires_grad", False) for each in arrays):
            return self._forward(*arrays)
        from shoal.torch._adjoints import differentiate

        return differentiate(self, arrays)

    def _forward(self, *arrays: _Any) -> tuple[_Any, ...]:
        raise NotImplementedError

    def _backward(self, context: _Any, *gradients: _Any) -> tuple[_Any, ...]:
        """For a loss that is the sum of all ranks' losses.

        It is written in the operators themselves, so that it has derivatives too.
        """
        raise NotImplementedError


def _copy(x: _Any) -> _Any:
    return x.clone() if _arrays.is_tensor(x) else x.copy()


def _times_slope(total: _Any, op: str, group: str, context: _Any) -> _Any:
    """`total` times the derivative of the reduction by this rank's input."""
    import torch

    if op == "sum":
        return total
    if op == "avg":
        return total / _get_group(group).size
    (x,) = context.saved_tensors
    if op == "prod":
        # The product of the others. Dividing the whole product would fail at zeros.
        every = AllGather(group)(x.unsqueeze(0))
        rank = _get_group(group).rank
        return total * torch.cat([every[:rank], every[rank + 1 :]]).prod(0).conj()
    # As in torch.amax, ranks that tie share the gradient.
    wins = x == AllReduce(op, group)(x.detach())
    return total * (wins.to(x.dtype) / AllReduce("sum", group)(wins.int()))


def _checked_op(called: str, op: object) -> str:
    if isinstance(op, str) and op in _core.ops:
        return op
    error = ValueError if isinstance(op, str) else TypeError
    raise error(f"{called}: op must be one of {list(_core.ops)}, not {op!r}.")


class Broadcast(_Operator):
    """Takes a tuple of arrays, and returns a tuple with copies of those of `root_rank`."""

    def __init__(self, root_rank: int, group: str = "world") -> None:
        if isinstance(root_rank, bool) or not hasattr(root_rank, "__index__"):
            raise TypeError(f"Broadcast: root_rank must be an integer, not {root_rank!r}.")
        self.root_rank = _operator.index(root_rank)
        super().__init__(group)
        _get_group(group)._core.root("Broadcast", root_rank)

    def __call__(self, arrays: tuple[_Any, ...]) -> tuple[_Any, ...]:
        if not isinstance(arrays, tuple):
            raise TypeError(
                f"Broadcast: expected a tuple of arrays, not {type(arrays).__name__}. "
                "For one array, pass (x,)."
            )
        return self._call(*arrays)

    def infer_shape(self, shapes: _Any) -> _Any:
        """The results' shapes, which are those of the inputs."""
        return shapes

    def _forward(self, *arrays: _Any) -> tuple[_Any, ...]:
        return _get_group(self.group).broadcast(tuple(map(_copy, arrays)), self.root_rank)

    def _backward(self, context: _Any, *gradients: _Any) -> tuple[_Any, ...]:
        import torch

        is_root = torch.tensor(_get_group(self.group).rank == self.root_rank)
        pairs = zip(gradients, context.needs_input_grad[1:], strict=True)
        sums = [AllReduce("sum", self.group)(each) if needed else None for each, needed in pairs]
        return tuple(each if each is None else each.where(is_root, 0) for each in sums)


class AllReduce(_Operator):
    """Returns the element-wise reduction over all ranks."""

    def __init__(self, op: str = "sum", group: str = "world") -> None:
        self.op = _checked_op("AllReduce", op)
        super().__init__(group)

    def __call__(self, x: _Any) -> _Any:
        return self._call(x)[0]

    def infer_shape(self, shape: _Sequence[int]) -> tuple[int, ...]:
        return tuple(_arrays.parse_shape("AllReduce", shape))

    def _forward(self, *arrays: _Any) -> tuple[_Any, ...]:
        return (_get_group(self.group).all_reduce(_copy(arrays[0]), self.op),)

    def _backward(self, context: _Any, *gradients: _Any) -> tuple[_Any, ...]:
        total = AllReduce("sum", self.group)(gradients[0])
        return (_times_slope(total, self.op, self.group, context),)


class AllGather(_Operator):
    """Returns all ranks' arrays, joined along axis 0."""

    def __init__(self, group: str = "world") -> None:
        super().__init__(group)

    def __call__(self, x: _Any) -> _Any:
        return self._call(x)[0]

    def infer_shape(self, shape: _Sequence[int]) -> tuple[int, ...]:
        extents = _arrays.parse_shape("AllGather", shape)
        return _arrays.joined_shape(extents, _get_group(self.group).size)

    def _forward(self, *arrays: _Any) -> tuple[_Any, ...]:
        return (_get_group(self.group).all_gather(arrays[0]),)

    def _backward(self, context: _Any, *gradients: _Any) -> tuple[_Any, ...]:
        return (ReduceScatter("sum", self.group)(gradients[0]).reshape(context.shape),)


class ReduceScatter(_Operator):
    """Reduces over all ranks, and returns this rank's part of axis 0."""

    def __init__(self, op: str = "sum", group: str = "world") -> None:
        self.op = _checked_op("ReduceScatter", op)
        super().__init__(group)

    def __call__(self, x: _Any) -> _Any:
        return self._call(x)[0]

    def infer_shape(self, shape: _Sequence[int]) -> tuple[int, ...]:
        extents = _arrays.parse_shape("ReduceScatter", shape)
        return _arrays.part_shape("ReduceScatter", extents, _get_group(self.group).size)

    def _forward(self, *arrays: _Any) -> tuple[_Any, ...]:
        return (_get_group(self.group).reduce_scatter(arrays[0], self.op),)

    def _backward(self, context: _Any, *gradients: _Any) -> tuple[_Any, ...]:
        return (_times_slope(AllGather(self.group)(gradients[0]), self.op, self.group, context),)
