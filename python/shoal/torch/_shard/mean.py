"""A parameter's `.grad` after `shard`: this rank's view of the node's mean.

Writing to it would give the rank a copy. But a program that clips or scales its gradients usually
does nothing more with them. So such a step is only noted. The rank that updates an element takes
it then, on the node's copy. Any other use takes it first, on this rank.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from shoal.torch._holders import shares_memory

_DATA = vars(torch._C.TensorBase)["data"]
_STEPS = torch.Tensor.mul_, torch.Tensor.div_, torch.Tensor.clamp_min_, torch.Tensor.clamp_max_
_MUL, _DIV, _AT_LEAST, _AT_MOST = range(len(_STEPS))

Noted = tuple[tuple[int, float], ...]


def take_steps(noted: Noted, tensor: Any) -> None:
    for step, number in noted:
        _STEPS[step](tensor, number)


def _as_number(value: Any) -> Any:
    is_number = type(value) is torch.Tensor and value.dim() == 0 and not value.requires_grad
    return value.item() if is_number else value


def _on_plain(name: str) -> Callable[..., Any]:
    """For a method that would get past the dispatcher, or that refuses a subclass."""
    return lambda self, *args, **kwargs: getattr(self.detach(), name)(*args, **kwargs)


class Mean(torch.Tensor):  # type: ignore[misc]
    noted: Noted = ()
    _shoal_is_its_memory = True  # Once `data_ptr` has been called, as a group does.

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C._DisableTorchDispatch():
            for value in (*args, *kwargs.values()) if kwargs else args:
                for each in value if isinstance(value, list | tuple) else (value,):
                    if type(each) is Mean and each.noted:
                        noted, each.noted = each.noted, ()
                        take_steps(noted, each)
            return function(*args, **(kwargs or {}))

    def _note(self, *steps: tuple[int, Any]) -> bool:
        noted = tuple((step, _as_number(value)) for step, value in steps if value is not None)
        are_numbers = bool(noted) and all(type(value) in (int, float) for _, value in noted)
        if not are_numbers or self.requires_grad or self.is_complex() or shares_memory(self):
            return False
        self.noted += noted
        return True

    def mul_(self, other: Any) -> Any:
        return self if self._note((_MUL, other)) else super().mul_(other)

    def div_(self, other: Any, **options: Any) -> Any:
        return self if not options and self._note((_DIV, other)) else super().div_(other, **options)

    def clamp_(self, min: Any = None, max: Any = None) -> Any:
        return self if self._note((_AT_LEAST, min), (_AT_MOST, max)) else super().clamp_(min, max)

    __imul__, __itruediv__ = mul_, div_

    @property
    def data(self) -> Any:
        return _DATA.__get__(self)

    @data.setter
    def data(self, value: Any) -> None:
        _DATA.__set__(self, value.detach())
        self.noted = ()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.detach().clone()

    numpy, tolist, __dlpack__ = map(_on_plain, ("numpy", "tolist", "__dlpack__"))
    data_ptr, untyped_storage = map(_on_plain, ("data_ptr", "untyped_storage"))
    __reduce_ex__, __repr__ = map(_on_plain, ("__reduce_ex__", "__repr__"))
    __format__ = _on_plain("__format__")
