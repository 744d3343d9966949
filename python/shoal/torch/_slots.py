"""The memory in which gradients travel.

A parameter's `.grad` is usually its slot in the GradSync's shared memory, so that the mean needs no
copy. But a tensor that somebody holds may neither be overwritten by a later step, nor be left out
of this one. So while a slot is held, all gradients travel in spare memory that nobody sees; and a
`.grad` that is held stays in its place. In both cases the mean is copied back.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from shoal import _core
from shoal._base import arrays as _arrays
from shoal._comm.group import Group
from shoal._job.grad_sync import GradStats, GradSync
from shoal.torch._holders import AS_GRAD, holders

# Gradient 0 of the GradSync has an element per parameter: 1 on ranks that have a gradient for it.
# It travels in the first layer's bucket, so telling used from unused costs no call of its own.
USAGE = 0

_grad_of = operator.attrgetter("grad")


class Slots:
    """Parameter `i` has gradient `i + 1` of `sync`."""

    def __init__(self, params: list[Any], group: Group, **options: Any) -> None:
        self.sync = GradSync([np.empty(len(params), np.float32), *params], group, **options)
        self._core = self.sync._core
        self._group = group
        self._params = params
        self._owners: dict[int, weakref.ref[Any]] = {}
        """Of each shared slot's memory. They live as long as any tensor on it."""
        self._former_owners: list[weakref.ref[Any]] = []
        self._shared = [self._new_shared(index) for index in range(len(params))]
        self._addresses = list(map(torch.Tensor.data_ptr, self._shared))
        self._spare: list[Any] = []
        self._slots = self._shared
        self._usage = self._core.gradient(USAGE).view(np.float32).data
        self._all_used = np.ones(len(params), np.float32).data
        self._staying: set[int] = set()  # Their `.grad` does not become their slot.
        self.unused: set[int] = set()
        """Those without a gradient on this rank."""
        self.is_exposed = False
        """Whether a `.grad` of this step can be read other than through its parameter."""

    def _new_shared(self, index: int) -> Any:
        memory = self._core.gradient(index + 1)
        self._owners[index] = weakref.ref(memory)
        return _laid_like(memory, self._params[index])

    def expect(self) -> None:
        """No rank waits for this one before the end of backward."""

    def begin(self) -> None:
        """Chooses the memory for a step."""
        if list(map(torch.Tensor.data_ptr, self._shared)) != self._addresses:
            self._renew_moved()
        present = [at for at, each in enumerate(map(_grad_of, self._params)) if each is not None]
        self._staying = {at for at in present if self._params[at].grad is not self._shared[at]}
        attached = len(present) - len(self._staying)
        if self._former_owners:
            self._former_owners = [each for each in self._former_owners if each() is not None]
        is_held = holders(self._shared) > attached * AS_GRAD or bool(self._former_owners)
        if is_held != (self._slots is self._spare):
            self._switch(is_held)
        if is_held:
            self._staying = set(range(len(self._params)))
        self.is_exposed = is_held and attached > 0
        self.unused.clear()

    def _renew_moved(self) -> None:
        """After `param.grad.data = ...`, for one, a slot's tensor lies elsewhere."""
        for index, address in enumerate(self._addresses):
            if self._shared[index].data_ptr() != address:
                self._former_owners.append(self._owners[index])
                self._shared[index] = self._new_shared(index)

    def _switch(self, to_spare: bool) -> None:
        memory: Callable[[int], Any] = self._core.spare if to_spare else self._core.gradient
        if to_spare and not self._spare:
            self._spare = [_laid_like(memory(at + 1), each) for at, each in enumerate(self._params)]
        self._core.use_spare(to_spare)
        self._slots = self._spare if to_spare else self._shared
        self._usage = memory(USAGE).view(np.float32).data

    def send(self, index: int, param: Any) -> None:
        gradient, slot = param.grad, self._slots[index]
        if gradient is None:
            slot.zero_()
            self.unused.add(index)
        elif gradient is not slot:
            if gradient.requires_grad:
                gradient = param.grad = gradient.detach()
            if not _core.copy_small(slot, gradient):
                _copy(slot, param)
            if index not in self._staying:
                # Frees the other at once, so the next layer's reuses warm memory.
                param.grad = slot
        self._core.ready(index + 1)

    def end(self) -> None:
        """Once all are sent, and autograd has let go of them."""
        self._usage[:] = self._all_used
        for index in self.unused:
            self._usage[index] = 0
        for index in self._staying - self.unused:
            if holders([self._params[index].grad]) > AS_GRAD:
                self.is_exposed = True
            elif self._slots is self._shared:
                self._params[index].grad = self._shared[index]
                self._staying.remove(index)
        self._core.ready(USAGE)

    def meet(self, cause: int, early: bool) -> None:
        self._core.meet(self._group._core, cause, early)

    def finish(self, cause: int) -> None:
        self.meet(cause, early=False)
        self.sync.wait()
        self.deliver(range(len(self._params)))

    def stats(self) -> GradStats:
        return self.sync.stats()

    def wait(self, indices: Iterable[int]) -> None:
        for index in indices:
            self.sync.wait(index + 1)
            if index in self.unused:
                self.sync.wait(USAGE)

    def deliver(self, indices: Iterable[int]) -> None:
        """Gives these parameters their means, which have arrived."""
        if not self._staying and not self.unused:
            return
        for index in (self._staying | self.unused).intersection(indices):
            param, slot = self._params[index], self._slots[index]
            if index not in self.unused:
                param.grad.copy_(slot)
            elif self._usage[index] > 0:
                param.grad = slot if self._slots is self._shared else slot.clone()


def _copy(slot: Any, param: Any) -> None:
    if param.grad.is_sparse:
        param.grad = slot.zero_().add_(param.grad).clone()
    else:
        slot.copy_(param.grad)


def _laid_like(memory: Any, param: Any) -> Any:
    """Optimizers are fastest, and fused ones only right, if a gradient lies like its parameter."""
    code, _ = _arrays.parse_dtype("DataParallel", param.dtype)
    strides = torch.empty_like(param, device="meta").stride()
    flat = _arrays.from_bytes(memory, code, param.shape, is_tensor=True)
    return flat.as_strided(param.shape, strides).data  # Not a view, which would hold `flat`.
