"""Data-parallel training on GradSync."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NoReturn

import torch
import torch.distributed as dist

from shoal._c10d.group import ProcessGroupShoal
from shoal._comm.group import Group
from shoal._errors import MismatchError
from shoal._job.grad_sync import GradStats
from shoal._job.setup import world
from shoal.torch._census import Census
from shoal.torch._gradients import Gradients
from shoal.torch._optimizers import defer_steps
from shoal.torch._overlap import Overlap, catch_up_all


class DataParallel(torch.nn.Module):  # type: ignore[misc]
    """Takes the place of DistributedDataParallel: after backward, each `.grad` holds the mean.

    Making one is collective, and gives every rank the parameters and buffers of rank 0. Frozen,
    tied and unused parameters need no flag. One that no rank used keeps `grad=None`. A trainable
    parameter that is added or replaced later gets rank 0's values in the next forward pass.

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
        catch_up_all()  # Frees earlier models that only their own last step keeps alive.
        self._census = Census(module)
        self._census.check_alike(self._group)
        self._broadcasts_buffers = broadcast_buffers
        self._make_gradients()
        self._broadcast([*self._census.params.values(), *self._census.buffers().values()])
        self._buffers_are_due = True

    def _make_gradients(self) -> None:
        self._gradients = Gradients(self._census, self._group, self._options, self._follow_model)
        self._shares_buffers = self._broadcasts_buffers and bool(self._census.buffers())

    def _broadcast(self, tensors: Iterable[Any]) -> None:
        # Through aliases, since autograd would refuse a buffer that an earlier pass has saved.
        self._group.broadcast([each.data for each in tensors])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            is_training = torch.compiler.disable(self._begin_compiled)()
            output = self.module(*args, **kwargs)
            torch.compiler.disable(self._end_forward)(is_training)
            return output
        is_training = self._begin_forward()
        module = self._modules["module"]  # Quicker than `__getattr__`.
        if self._overlap is None or self._overlap.is_off:
            output = module(*args, **kwargs)
        else:
            output = self._overlap.forward(functools.partial(module, *args, **kwargs))
        self._end_forward(is_training)
        return output

    def _begin_compiled(self) -> bool:
        if self._overlap is not None and not self._overlap.is_off:
            self._overlap.turn_off()
        return self._begin_forward()

    def _begin_forward(self) -> bool:
        """Returns whether a backward pass may follow. None follows a recomputation inside one."""
        has_grad = torch.is_grad_enabled()
        is_training = bool(has_grad and torch._C._current_graph_task_id() == -1)
        if is_training:
            self._follow_model().expect_backward()
        if self._shares_buffers:
            if self._buffers_are_due:
                self._broadcast_buffers()
            self._buffers_are_due = has_grad and not self._gradients.is_paused
        return is_training

    def _end_forward(self, is_training: bool) -> None:
        if is_training and self._census.has_grown():
            self._take_census()

    def _broadcast_buffers(self) -> None:
        try:
            self._broadcast(self._census.buffers().values())
        except MismatchError as error:
            raise MismatchError(
                f"{error}\nDataParallel was sending its buffers for a forward pass. Do all ranks "
                "have as many batches? To evaluate on one rank, call `.module`."
            ) from None

    def _follow_model(self) -> Gradients:
        self._gradients.check_usable()
        if self._modules["module"] is not self._census.module or self._census.has_changed():
            self._take_census()
        return self._gradients

    def _take_census(self) -> None:
        self.flush()
        if not all(isinstance(each, torch.nn.Parameter) for each in self.module.parameters()):
            return  # `functional_call` has put other tensors in their places for this pass.
        census = Census(self.module, self._census)
        if self._gradients.fits(census):
            self._census = census
            return
        census.check_alike(self._group)
        _take_from_rank_0(self._group, self._gradients.newcomers(census))
        earlier = self._gradients
        earlier.retire()
        self._census = census
        self._make_gradients()
        self._gradients.take_over_from(earlier)
        if self._overlap is not None:
            self._overlap.attach(self._gradients)

    def __del__(self) -> None:
        overlap = vars(self).get("_overlap")
        if overlap is not None and not sys.is_finalizing():
            overlap.finish()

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
        if self._overlap is None or not self._overlap.behind:
            super().zero_grad(set_to_none)
        else:
            self._overlap.zero_grad(self.parameters(), set_to_none)

    def stats(self) -> GradStats:
        """As for `shoal.GradSync`. The buckets hold positions in `parameters()`."""
        self.flush()
        return self._gradients.stats(self.module)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a DataParallel cannot be pickled or copied. Use its `module` or its `state_dict()`."
        )


def _take_from_rank_0(group: Group, params: list[Any]) -> None:
    """Writes only what differs, so that autograd refuses just a pass that saw other values."""
    values = [each.detach().clone() for each in params]
    group.broadcast(values)
    with torch.no_grad():
        for param, value in zip(params, values, strict=True):
            if not torch.equal(param, value):
                param.copy_(value)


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
    return Group(group._backend.core)
