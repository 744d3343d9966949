"""Keeps one rank's model in step with those of the others."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from shoal._comm.group import Group
from shoal._errors import Error, MismatchError
from shoal.torch._batch_norm import has_synced_norms
from shoal.torch._census import Census
from shoal.torch._gradients import Gradients
from shoal.torch._groups import find_group
from shoal.torch._join import Event, Joining
from shoal.torch._optimizers import defer_steps
from shoal.torch._overlap import Overlap, catch_up_all
from shoal.torch._shard.agreement import compare
from shoal.torch._shard.optimizer import check_shardable, shard_steps
from shoal.torch._shard.store import digest_of, is_plain
from shoal.torch._shard.weights import Weights
from shoal.torch._slots import Slots


class Replica:
    """Making one involves no other rank, since a wrapper may be copied on one alone.

    `modules` is the wrapper's table, in which the program may replace the model.
    """

    def __init__(self, modules: Mapping[str, Any], group: Any, options: Mapping[str, Any]) -> None:
        self._modules = modules
        self.given_group = group
        self.options = options
        self.is_static = False
        self.buffers_are_due = True
        self.overlap: Overlap | None = None
        self.joining: Joining | None = None
        self._weights: Weights | None = None
        self._gradients: Gradients | None = None
        self._is_paused = False
        self._take_census(Census(modules["module"]))

    @functools.cached_property
    def group(self) -> Group:
        self.given_group = group = find_group(self.given_group)
        return group

    @property
    def gradients(self) -> Gradients:
        """Collective the first time."""
        return self._gradients or self.start()

    def start(self) -> Gradients:
        catch_up_all()  # Frees earlier models that only their own last step keeps alive.
        self._take_census(Census(self._modules["module"], self._census))
        self._census.check_alike(self.group)
        return self._make_gradients()

    def _take_census(self, census: Census) -> None:
        self._census = census
        self._has_buffers = bool(census.buffers())
        if self._weights is not None:
            self._weights.follow(census)

    def _make_gradients(self) -> Gradients:
        carrier = Slots if self._weights is None else self._weights.make_means
        make_carrier = functools.partial(carrier, group=self.group, **self.options)
        earlier, self._gradients = (
            self._gradients,
            Gradients(self._census, make_carrier, self.follow_model),
        )
        self._gradients.is_paused = self._is_paused
        self._gradients.is_static = self.is_static
        if earlier is not None:
            self._gradients.take_over_from(earlier)
        if self.overlap is not None:
            self.overlap.attach(self._gradients)
        return self._gradients

    @property
    def is_paused(self) -> bool:
        return self._is_paused

    @is_paused.setter
    def is_paused(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        if self._gradients is not None:
            self._gradients.is_paused = is_paused

    def make_static(self) -> None:
        self.is_static = self.gradients.is_static = True

    def take_all_from(self, root: int, with_buffers: bool) -> None:
        self.flush()
        buffers = self._census.buffers() if with_buffers else {}
        tensors = [*self._census.params.values(), *buffers.values()]
        # Writing to a tensor that is mapped, as those of `share` are, would make it a copy.
        digests = [digest_of(each) if _is_mapped(each) else self.group.rank for each in tensors]
        self._broadcast([tensors[at] for at in compare(self.group, digests)], root)
        self.buffers_are_due = True

    def _broadcast(self, tensors: Iterable[Any], root: int) -> None:
        # Through aliases, since autograd would refuse a buffer that an earlier pass has saved.
        self.group.broadcast([each.data for each in tensors], root)

    def send_buffers(self, root: int) -> None:
        try:
            self._broadcast(self._census.buffers().values(), root)
        except MismatchError as error:
            raise MismatchError(
                f"{error}\nDataParallel was sending its buffers for a forward pass. Do all ranks "
                "have as many batches? To evaluate on one rank, call `.module`."
            ) from None

    def begin_forward(self, sends_buffers: bool) -> bool:
        """Returns whether a backward pass may follow. None follows a recomputation inside one."""
        has_grad = torch.is_grad_enabled()
        is_training = bool(has_grad and torch._C._current_graph_task_id() == -1)
        if is_training and self._gradients is None:
            is_training = any(each.requires_grad for each in self._modules["module"].parameters())
        if is_training:
            if self._weights is not None and DistributedDataParallel._active_ddp_module is not None:
                raise Error(
                    "shard: this model is inside a DistributedDataParallel, which would sync its "
                    "gradients again, and find none. Leave out that wrapper."
                )
            self.follow_model().expect_backward()
        if sends_buffers and self._has_buffers:
            if self.buffers_are_due:
                self.send_buffers(self._announce_buffers())
            self.buffers_are_due = has_grad and not self._is_paused
        if self.joining is not None:
            if has_synced_norms(self._modules["module"]):
                self.joining.announce(Event.SYNCED_NORMS)
            is_owed = self.gradients.owes_backward
            self.joining.announce(Event.FORWARD if is_owed else Event.LONE_FORWARD)
        return is_training

    def _announce_buffers(self) -> int:
        if self.joining is None:
            return 0
        self.joining.announce(Event.BUFFERS)
        return self.joining.source

    def end_forward(self, is_training: bool) -> None:
        if is_training and self._census.has_grown():
            self._follow_change()

    def follow_model(self) -> Gradients:
        self.gradients.check_usable()
        if self._modules["module"] is not self._census.module or self._census.has_changed():
            self._follow_change()
        return self.gradients

    def _follow_change(self) -> None:
        self.flush()
        module = self._modules["module"]
        if not all(isinstance(each, torch.nn.Parameter) for each in module.parameters()):
            return  # `functional_call` has put other tensors in their places for this pass.
        census = Census(module, self._census)
        if self.gradients.fits(census):
            self._take_census(census)
            return
        census.check_alike(self.group)
        _take_from_rank_0(self.group, self.gradients.newcomers(census))
        self.gradients.retire()
        self._take_census(census)
        self._make_gradients()

    def flush(self) -> None:
        if self.overlap is not None:
            self.overlap.flush()

    def set_joining(self, joining: Joining | None) -> None:
        if joining is not None and self._weights is not None:
            raise Error(
                "DataParallel: join cannot work after shard, since every rank has a part in each "
                "step of the optimizer. Give all ranks as many batches, as DistributedSampler does."
            )
        self.joining = joining
        self.gradients.announce_step = None if joining is None else joining.announce_step

    def put_off_steps(self, optimizer: Any, is_compiled: bool) -> None:
        if self._weights is not None:
            raise Error("DataParallel: overlap cannot be combined with shard.")
        if self.overlap is None:
            self.overlap = Overlap(self.gradients)
            if is_compiled:
                self.overlap.turn_off()
        defer_steps(optimizer, self.overlap)

    def shard(self, optimizer: Any) -> None:
        if self.overlap is not None or self.joining is not None:
            other = "join" if self.overlap is None else "overlap"
            raise Error(f"DataParallel: shard cannot be combined with {other}.")
        self.follow_model()
        check_shardable(optimizer, self._census)
        if self._weights is None:
            self._weights = Weights(self.group, self._census)
            self.gradients.retire()
            self._make_gradients()
        shard_steps(optimizer, self._weights)


def _is_mapped(tensor: Any) -> bool:
    return is_plain(tensor) and not tensor.untyped_storage().resizable()


def _take_from_rank_0(group: Group, params: list[Any]) -> None:
    """Writes only what differs, so that autograd refuses just a pass that saw other values."""
    values = [each.detach().clone() for each in params]
    group.broadcast(values)
    with torch.no_grad():
        for param, value in zip(params, values, strict=True):
            if not torch.equal(param, value):
                param.copy_(value)
