"""Data-parallel training on GradSync."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, NoReturn

import torch
import torch.distributed as dist

from shoal._errors import MismatchError
from shoal._grad_sync import GradStats
from shoal._group import Group
from shoal._setup import world
from shoal.torch._backend import ProcessGroupShoal
from shoal.torch._gradients import Gradients
from shoal.torch._optimizers import defer_steps
from shoal.torch._overlap import Overlap


class DataParallel(torch.nn.Module):  # type: ignore[misc]
    """Takes the place of DistributedDataParallel: after backward, each `.grad` holds the mean.

    Making one is collective, and gives every rank the parameters and buffers of rank 0. Frozen,
    tied and unused parameters need no flag. One that no rank used keeps `grad=None`.

    Args:
        module: The model, on the CPU. It must have the same parameters and buffers on all ranks.
        bucket_bytes: As for `shoal.GradSync`.
        order: As for `shoal.GradSync`. Layers count in the order of `module.parameters()`.
        group: A `shoal.Group`, or a process group of the backend "shoal". By default, all ranks of
            `torch.distributed` if that is initialised, and else `shoal.world()`.
        broadcast_buffers: Whether a forward pass after a training step takes rank 0's buffers.
    """

    __module__ = "shoal.torch"

    module: Any

    def __init__(
        self,
        module: Any,
        bucket_bytes: int | Literal["auto"] = "auto",
        *,
        order: Literal["forward", "backward"] = "forward",
        group: Any = None,
        broadcast_buffers: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"DataParallel: expected a Module, not {type(module).__name__}.")
        self.module = module
        self._group = _find_group(group)
        self._options = {"bucket_bytes": bucket_bytes, "order": order}
        self._overlap: Overlap | None = None
        self._gradients = self._make_gradients()
        self._group.broadcast([*module.parameters(), *module.buffers()])
        self._shares_buffers = broadcast_buffers and any(True for _ in module.buffers())
        self._buffers_are_due = True

    def _make_gradients(self) -> Gradients:
        _check_alike(self._group, self.module)
        return Gradients(self.module, self._group, self._options)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._gradients.has_thawed():
            self._include_thawed()
        is_training = torch.is_grad_enabled()
        if self._shares_buffers and self._buffers_are_due:
            self._group.broadcast(list(self.module.buffers()))
        self._buffers_are_due = is_training and not self._gradients.is_paused
        self._gradients.begin_forward(is_training)
        if self._overlap is not None and not self._overlap.is_off and torch.compiler.is_compiling():
            torch.compiler.disable(self._overlap.turn_off)()
        if self._overlap is None or self._overlap.is_off:
            return self.module(*args, **kwargs)
        with self._overlap.forward(is_training):
            return self.module(*args, **kwargs)

    def _include_thawed(self) -> None:
        earlier, self._gradients = self._gradients, self._make_gradients()
        self._gradients.is_paused = earlier.is_paused
        if self._overlap is not None:
            self._overlap.attach(self._gradients)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Inside, gradients accumulate on each rank. The next pass outside averages their sums."""
        before, self._gradients.is_paused = self._gradients.is_paused, True
        try:
            yield
        finally:
            self._gradients.is_paused = before

    def overlap(self, optimizer: Any) -> Any:
        """Lets the next forward pass begin while gradients still travel. Returns `optimizer`.

        From now on backward does not wait, and `step` and `zero_grad` take effect on each layer
        when it is next used. The weights equal those of the plain loop.
        """
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise TypeError(f"overlap: expected an Optimizer, not {type(optimizer).__name__}.")
        if self._overlap is None:
            self._overlap = Overlap(self._gradients)
            if any(map(_is_compiled, self.modules())):
                self._overlap.turn_off()
        defer_steps(optimizer, self._overlap)
        return optimizer

    def flush(self) -> None:
        """Takes the steps that `overlap` has put off. `eval()` does so too."""
        if self._overlap is not None:
            self._overlap.flush()

    def train(self, mode: bool = True) -> DataParallel:
        if not mode:
            self.flush()
        super().train(mode)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        if self._overlap is None:
            super().zero_grad(set_to_none)
        else:
            self._overlap.zero_grad(self.parameters(), set_to_none)

    def stats(self) -> GradStats:
        """As for `shoal.GradSync`. The buckets hold positions in `parameters()`."""
        self.flush()
        return self._gradients.stats()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a DataParallel cannot be pickled or copied. Use its `module` or its `state_dict()`."
        )


def _is_compiled(module: Any) -> bool:
    return hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None) is not None


def _find_group(group: Any) -> Group:
    if isinstance(group, Group):
        return group
    if group is None:
        if not dist.is_initialized():
            return world()
        group = dist.group.WORLD
        if not isinstance(group, ProcessGroupShoal):
            group = dist.new_group(backend="shoal")
    if not isinstance(group, ProcessGroupShoal):
        raise TypeError(
            'DataParallel: group must be a shoal.Group or a process group of the backend "shoal", '
            f"not {type(group).__name__}."
        )
    return Group(group._parts()[0])


def _describe(kind: str, name: str, tensor: Any) -> str:
    if torch.nn.parameter.is_lazy(tensor):
        raise ValueError(f'DataParallel: {kind} "{name}" is lazy. Run a forward pass first.')
    if not tensor.is_cpu:
        raise ValueError(
            f'DataParallel: {kind} "{name}" is on {tensor.device}, but shoal works on CPU tensors.'
        )
    text = f'{kind} "{name}" of {str(tensor.dtype).removeprefix("torch.")}{list(tensor.shape)}'
    if kind == "buffer":
        return text
    text += "" if tensor.is_contiguous() else f" with strides {tensor.stride()}"
    return text if tensor.requires_grad else f"frozen {text}"


def _check_alike(group: Group, module: Any) -> None:
    mine = [_describe("parameter", *each) for each in module.named_parameters()]
    mine += [_describe("buffer", *each) for each in module.named_buffers()]
    mine.append("nothing more")
    pairs = zip(mine, group.broadcast_object(mine), strict=False)
    difference = next(((own, first) for own, first in pairs if own != first), None)
    for rank, each in enumerate(group.all_gather_object(difference)):
        if each is not None:
            raise MismatchError(
                f"DataParallel: rank {rank} has {each[0]} where rank 0 has {each[1]}.\n"
                "Every rank must build the same model."
            )
