"""Which parameters and buffers of a model the ranks have in common, and whether that changes."""

from __future__ import annotations

import operator
from typing import Any

import torch

from shoal import _core
from shoal._comm.group import Group
from shoal._errors import MismatchError

_traits_of = operator.attrgetter("dtype", "shape")
_requires_grad = operator.attrgetter("requires_grad")


class Census:
    """A model at one moment. The checks run in every step, so they loop in C alone."""

    def __init__(self, module: Any, earlier: Census | None = None) -> None:
        self.module = module
        self._ignored_names: frozenset[str] = (
            earlier._ignored_names if earlier else _names_to_ignore(module)
        )
        self._ignored: dict[int, Any] = earlier._ignored if earlier else {}
        self._modules = list(module.modules())
        self._members = _core.members_of(self._modules)
        self.params = self._find_params()
        """By name, without those that each rank keeps to itself."""
        self._all = list(self.params.values())
        self._frozen = [each for each in self._all if not each.requires_grad]
        self._traits = self._find_traits()
        self.kinds = {id(each): _kind_of(each) for each in self._all}
        """By id, what the memory for a parameter's gradient and its hook depend on."""

    def _find_traits(self) -> list[Any]:
        with torch._C.DisableTorchFunctionSubclass():
            return [
                *map(_traits_of, self._all),
                *map(torch.Tensor.stride, self._all),
                *map(id, map(vars, self._all)),
            ]

    def _find_params(self) -> dict[str, Any]:
        # As in DDP, a tied parameter is ignored only if all of its names are.
        common = {
            id(param)
            for prefix, module in self.module.named_modules()
            for name, param in module.named_parameters(prefix, recurse=False)
            if not self._is_ignored(name) and id(param) not in self._ignored
        }
        named = dict(self.module.named_parameters())
        # They stay so under another name, which pruning gives them.
        self._ignored = {id(each): each for each in named.values() if id(each) not in common}
        for name, each in named.items():
            if id(each) in common:
                _check_usable("parameter", name, each)
        return {name: each for name, each in named.items() if id(each) in common}

    def _is_ignored(self, name: str) -> bool:
        return _plain_name(name) in self._ignored_names

    def buffers(self) -> dict[str, Any]:
        """Those of now, since a module may assign new ones in every pass."""
        named = self.module.named_buffers()
        if not self._ignored_names:
            return dict(named)
        return {name: each for name, each in named if not self._is_ignored(name)}

    def has_grown(self) -> bool:
        """Whether the model may have a trainable parameter that it had not."""
        if not _core.has_members(self._modules, self._members):
            return True
        return bool(self._frozen) and any(map(_requires_grad, self._frozen))

    def has_changed(self) -> bool:
        return self.has_grown() or self._find_traits() != self._traits

    def check_alike(self, group: Group) -> None:
        """Collective."""
        mine = [_describe("parameter", *each) for each in self.params.items()]
        mine += [_describe("buffer", *each) for each in self.buffers().items()]
        mine.append("nothing more")
        pairs = zip(mine, group.broadcast_object(mine), strict=False)
        difference = next(((own, first) for own, first in pairs if own != first), None)
        for rank, each in enumerate(group.all_gather_object(difference)):
            if each is not None:
                raise MismatchError(
                    f"DataParallel: rank {rank} has {each[0]} where rank 0 has {each[1]}.\n"
                    "Every rank must build the same model."
                )


def _kind_of(param: Any) -> tuple[Any, ...]:
    # `swap_tensors` drops a parameter's hooks, and gives it a new dict. Holding that keeps its id.
    return param.dtype, param.shape, param.stride(), id(vars(param)), vars(param)


def _names_to_ignore(module: Any) -> frozenset[str]:
    return frozenset(map(_plain_name, getattr(module, "_ddp_params_and_buffers_to_ignore", ())))


def _plain_name(name: str) -> str:
    """DDP's recipe puts a dot before the top module's own names, and `torch.compile` a prefix."""
    return name.replace("_orig_mod.", "").removeprefix(".")


def _check_usable(kind: str, name: str, tensor: Any) -> None:
    if torch.nn.parameter.is_lazy(tensor):
        raise ValueError(f'DataParallel: {kind} "{name}" is lazy. Run a forward pass first.')
    if not tensor.is_cpu:
        raise ValueError(
            f'DataParallel: {kind} "{name}" is on {tensor.device}, but shoal works on CPU tensors.'
        )


def _describe(kind: str, name: str, tensor: Any) -> str:
    _check_usable(kind, name, tensor)
    text = f'{kind} "{name}" of {str(tensor.dtype).removeprefix("torch.")}{list(tensor.shape)}'
    if kind == "buffer":
        return text
    text += "" if tensor.is_contiguous() else f" with strides {tensor.stride()}"
    return text if tensor.requires_grad else f"frozen {text}"
