"""Turns calls on tensors that the core cannot take as they are into calls that it can."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from shoal import _core
from shoal._c10d import reductions as _reductions
from shoal._c10d.reductions import Tensors
from shoal._c10d.work import Finish

_CORE_DTYPES = {getattr(torch, name) for name in _core.dtypes}
_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NO_DISPATCH = torch.Tensor.__torch_dispatch__
_is_in_transform = torch._C._functorch.is_functorch_wrapped_tensor


class Call(NamedTuple):
    """The arguments of the core's `call`. The tensors of each list act as one array."""

    name: str
    inputs: Tensors
    outputs: Tensors
    root: int = 0
    op: str = "sum"
    in_counts: Sequence[int] = ()
    out_counts: Sequence[int] = ()


class Plan(NamedTuple):
    """A call of the core, and what is left to do after it."""

    call: Call
    finishes: tuple[Finish, ...] = ()

    def then_copy(self, sources: Tensors, copies: Sequence[Tensors]) -> Plan:
        return Plan(self.call, self.finishes + copying(sources, copies))


def copying(sources: Tensors, copies: Sequence[Tensors]) -> tuple[Finish, ...]:
    def finish() -> None:
        for targets in copies:
            for target, source in zip(targets, sources, strict=True):
                target.copy_(source)

    return (finish,) if copies else ()


def bits(tensors: Tensors) -> list[Any]:
    """For calls that only move data: dtypes such as float8 become integers of their size."""
    return [each if each.dtype in _CORE_DTYPES else _as_integers(each) for each in tensors]


def _as_integers(tensor: Any) -> Any:
    if tensor.is_quantized:
        raise TypeError("a quantized tensor would arrive without its scale. Dequantize it first.")
    return tensor.view(_OF_SIZE[tensor.element_size()])


def _are_plain(tensors: Tensors) -> bool:
    """The dispatcher does not look into lists of lists, so wrappers there reach the backend."""
    return not any(
        each.__torch_dispatch__ is not _NO_DISPATCH or _is_in_transform(each) for each in tensors
    )


def _blanks(tensors: Tensors) -> list[Any]:
    return [torch.empty(each.shape, dtype=each.dtype, device="cpu") for each in tensors]


def _readable(tensors: Tensors) -> Tensors:
    if _are_plain(tensors):
        return tensors
    with torch.no_grad():
        return [blank.copy_(each) for blank, each in zip(_blanks(tensors), tensors, strict=True)]


def _are_ordinary(tensors: Tensors) -> bool:
    """Whether they need nothing of this module. It is quick."""
    for each in tensors:
        if type(each) is not torch.Tensor or each.dtype not in _CORE_DTYPES:
            return False
        if each.requires_grad or _is_in_transform(each):
            return False
    return True


def _forget_history(name: str, outputs: Tensors) -> None:
    """Gloo fills these outputs with a copy, after which no gradient flows to their old values."""
    if name in ("all_gather", "gather", "reduce_scatter"):
        for each in outputs:
            if each.requires_grad:
                with contextlib.suppress(RuntimeError):  # A leaf, or a view of one.
                    each.copy_(each.detach())


def movement(name: str, inputs: Tensors, outputs: Tensors, root: int = 0, **counts: Any) -> Plan:
    # A tensor that is listed twice must end with its last part, as on Gloo.
    are_distinct = len(outputs) < 2 or len(set(map(id, outputs))) == len(outputs)
    if not (are_distinct and _are_ordinary(inputs) and _are_ordinary(outputs)):
        if not (are_distinct and _are_plain(outputs)):
            blanks = _blanks(outputs)
            return movement(name, inputs, blanks, root, **counts).then_copy(blanks, [outputs])
        _forget_history(name, outputs)
        inputs, outputs = bits(_readable(inputs)), bits(outputs)
    return Plan(Call(name, inputs, outputs, root, **counts))


def reduction(call: Call, rank: int, size: int) -> Plan:
    """The core has no mean of integers, so that becomes a sum of other numbers."""
    _forget_history(call.name, call.outputs)
    if not _are_ordinary(call.inputs):
        call = call._replace(inputs=_readable(call.inputs))
    if not _reductions.is_integer_mean(call.outputs[0], call.op):
        return Plan(call)
    if any(each.dtype != call.outputs[0].dtype for each in call.inputs):
        raise ValueError(f"{call.name}: the input and the output must have one dtype.")
    inputs, outputs = (
        [_reductions.mean_terms(each, size) for each in tensors]
        for tensors in (call.inputs, call.outputs)
    )

    def finish() -> None:
        for tensor, terms in zip(call.outputs, outputs, strict=True):
            _reductions.store_mean(tensor, terms, size)

    summed = Call(call.name, inputs, outputs, call.root, "sum", [2 * n for n in call.in_counts])
    return Plan(summed, (finish,) if call.name != "reduce" or call.root == rank else ())
