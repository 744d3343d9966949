"""What differs between NumPy arrays and PyTorch tensors. Neither is imported until needed."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

from shoal import _core

_CODES = {name: code for code, name in enumerate(_core.dtypes)}
_TORCH_CODES: dict[object, int] = {}


def _is_instance(value: object, library: str, type_name: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, getattr(module, type_name))


def _not_an_array(called: str, value: object) -> TypeError:
    return TypeError(
        f"{called}: expected a NumPy array or a PyTorch tensor, not {type(value).__name__}."
    )


def _code_of(called: str, name: str) -> int:
    if name not in _CODES:
        raise TypeError(f"{called}: dtype {name} is not supported. Use one of {', '.join(_CODES)}.")
    return _CODES[name]


def _torch_code(called: str, dtype: object) -> int:
    if dtype not in _TORCH_CODES:
        _TORCH_CODES[dtype] = _code_of(called, str(dtype).removeprefix("torch."))
    return _TORCH_CODES[dtype]


def check_plain(called: str, x: Any) -> None:
    """Refuses an array or a tensor whose values are more, or other, than what its memory holds."""
    kind = type(x)
    if is_tensor(x):
        if x.is_meta:
            raise TypeError(f"{called}: the tensor is on meta, so it has no values.")
        if kind.__torch_dispatch__ is sys.modules["torch"].Tensor.__torch_dispatch__:
            return
        if getattr(kind, "_shoal_is_its_memory", False):
            return
        instead = "a plain tensor, such as x.to_local() or x.wait()"
    else:
        ndarray = sys.modules["numpy"].ndarray
        is_masked = _is_instance(x, "numpy.ma", "MaskedArray")
        if kind.__array_ufunc__ is ndarray.__array_ufunc__ and not is_masked:
            return
        instead = "x.filled(value), or x.data and x.mask" if is_masked else "np.asarray(x)"
    raise TypeError(
        f"{called}: a {kind.__name__} is more than the numbers in its memory. Pass {instead}."
    )


def _address_of(called: str, x: Any) -> int:
    """A tensor inside `torch.func` has no storage, and FSDP frees that of its parameters."""
    try:
        address = int(x.data_ptr())
    except RuntimeError:
        address = 0
    if x.numel() > 0 and address <= x.storage_offset() * x.element_size():
        raise TypeError(f"{called}: the tensor has no memory of its own, or that has been freed.")
    return address


def describe_tensor(
    called: str, x: Any, written: bool
) -> tuple[Any, int, int, int, list[int] | None]:
    """For the core: the tensor to keep alive, its address, dtype, count and any byte strides."""
    if not _is_instance(x, "torch", "Tensor"):
        raise _not_an_array(called, x)
    check_plain(called, x)
    if not x.is_cpu:
        raise ValueError(f"{called}: the tensor is on {x.device}, but shoal works on CPU tensors.")
    if x.layout is not sys.modules["torch"].strided or x.is_nested:
        raise ValueError(f"{called}: only dense tensors are supported. Use x.to_dense().")
    if x.is_conj() or x.is_neg():
        if written:
            raise ValueError(
                f"{called}: the output is lazily conjugated or negated. "
                "Use x.resolve_conj().resolve_neg()."
            )
        x = x.resolve_conj().resolve_neg()
    code = _torch_code(called, x.dtype)
    strides = None if x.is_contiguous() else [step * x.element_size() for step in x.stride()]
    return x, _address_of(called, x), code, x.numel(), strides


def is_tensor(x: object) -> bool:
    return _is_instance(x, "torch", "Tensor")


def shape_of(called: str, x: Any) -> tuple[int, ...]:
    if _is_instance(x, "numpy", "ndarray") or _is_instance(x, "torch", "Tensor"):
        return tuple(x.shape)
    raise _not_an_array(called, x)


def joined_shape(shape: Sequence[int], ranks: int) -> tuple[int, ...]:
    """The shape of `ranks` arrays of `shape`, joined along axis 0."""
    shape = shape or (1,)
    return (shape[0] * ranks, *shape[1:])


def part_shape(called: str, shape: Sequence[int], ranks: int) -> tuple[int, ...]:
    """The shape of one of `ranks` equal parts of `shape` along axis 0."""
    shape = tuple(shape)
    if not shape:
        raise ValueError(f"{called}: an array of no dimensions has no axis 0 to divide.")
    if shape[0] % ranks:
        raise ValueError(f"{called}: axis 0 of shape {shape} does not divide among {ranks} ranks.")
    return (shape[0] // ranks, *shape[1:])


def parse_counts(called: str, counts: Any, ranks: int, x: Any = None) -> list[int]:
    """The rows of `x` for each rank."""
    try:
        rows = [operator.index(each) for each in counts]
    except TypeError:
        raise TypeError(f"{called}: counts must be integers, not {counts!r}.") from None
    if len(rows) != ranks:
        raise ValueError(f"{called}: got {len(rows)} counts for {ranks} ranks.")
    if not all(0 <= each < 2**63 for each in rows):
        raise ValueError(f"{called}: the counts {rows} are impossible.")
    if x is not None and (shape := shape_of(called, x))[:1] != (sum(rows),):
        raise ValueError(
            f"{called}: the counts add up to {sum(rows)} rows, but x has shape {shape}."
        )
    return rows


def _holds_rows(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether it is flat, or has the same rows along several axes."""
    ends_with_row = len(shape) == 1 or given[1 - len(shape) :] == shape[1:]
    return math.prod(given) == math.prod(shape) and (len(given) < 2 or ends_with_row)


def output(called: str, x: Any, out: Any, shape: tuple[int, ...]) -> Any:
    """`out` if it holds `shape`, or without one a new array of the kind and dtype of `x`."""
    if out is not None:
        if (given := shape_of(called, out)) != shape and not _holds_rows(given, shape):
            raise ValueError(f"{called}: out must have shape {shape}, but has {given}.")
        return out
    if _is_instance(x, "numpy", "ndarray"):
        return sys.modules["numpy"].empty(shape, x.dtype)
    if type(x) is not sys.modules["torch"].Tensor:
        check_plain(called, x)
    return x.new_empty(shape)


def parse_shape(called: str, shape: Any) -> list[int]:
    try:
        extents = [operator.index(each) for each in shape]
    except TypeError:
        try:
            extents = [operator.index(shape)]
        except TypeError:
            raise TypeError(f"{called}: shape must be integers, not {shape!r}.") from None
    if not all(0 <= extent < 2**63 for extent in extents):
        raise ValueError(f"{called}: shape {tuple(extents)} is impossible.")
    return extents


def parse_dtype(called: str, dtype: Any) -> tuple[int, bool]:
    """The core's number for `dtype`, and whether it is PyTorch's."""
    if _is_instance(dtype, "torch", "dtype"):
        return _torch_code(called, dtype), True
    import numpy as np

    dtype = np.dtype(dtype)
    if not dtype.isnative:
        raise ValueError(f"{called}: dtype {dtype} is not in native byte order.")
    return _code_of(called, dtype.name), False


def from_bytes(data: Any, code: int, shape: Sequence[int], is_tensor: bool) -> Any:
    """An array or tensor on the memory of `data`, a NumPy array of bytes."""
    name = _core.dtypes[code]
    if is_tensor:
        import torch

        dtype = getattr(torch, name)
        if data.size == 0:
            return torch.empty(shape, dtype=dtype)
        return torch.frombuffer(data, dtype=dtype).reshape(shape).detach()
    if name == "bfloat16":
        import ml_dtypes

        return data.view(ml_dtypes.bfloat16).reshape(shape)
    return data.view(name).reshape(shape)


def from_new(made: Any, *, is_shared: bool = False) -> Any:
    """From the core's description of an array that it has made. Only NumPy's can be read-only."""
    data, code, shape, is_tensor, records = made
    if is_shared and not is_tensor:
        data.flags.writeable = False
    if records:
        import pickle

        return sys.modules["numpy"].ndarray(shape[:-1], pickle.loads(records), data)
    return from_bytes(data, code, shape, is_tensor)
