"""Makes any use of a parameter raise, where its values cannot be trusted."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, NoReturn

import torch

from shoal._errors import Error

_HARMLESS = frozenset(
    [
        *(
            getattr(torch.Tensor, name)
            for name in ("__hash__", "dim", "is_floating_point", "numel", "size")
        ),
        *(
            getattr(torch.Tensor, name).__get__
            for name in ("device", "dtype", "requires_grad", "shape")
        ),
    ]
)


@functools.cache
def _barred(kind: type, reason: str) -> type:
    def refuse(*_args: Any) -> NoReturn:
        raise Error(reason)

    def on_call(_kind: type, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in _HARMLESS:
            refuse()
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    members = dict(
        __torch_function__=classmethod(on_call), __reduce_ex__=refuse, __deepcopy__=refuse
    )
    return type(kind.__name__, (kind,), {**members, "__slots__": ()})


def bar(params: Iterable[Any], reason: str) -> None:
    for param in params:
        kind: type = type(param)
        param.__class__ = _barred(kind, reason)
