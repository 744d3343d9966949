"""Carries gradients into the node's one array of means, and gives the parameters views of that."""

from __future__ import annotations

import operator
import weakref
from typing import Any

import numpy as np
import torch

from shoal import _core
from shoal._base.arguments import parse_size
from shoal._base.arrays import parse_dtype
from shoal._comm.group import Group
from shoal._job.grad_sync import GradStats
from shoal.torch._holders import AS_GRAD, holders
from shoal.torch._shard import store
from shoal.torch._shard.mean import Mean
from shoal.torch._slots import USAGE

_grad_of = operator.attrgetter("grad")
_address_of = torch.Tensor.data_ptr


class _Views:
    """A `Mean` for each parameter, all in one `OwnView`."""

    def __init__(self, array: _core.NodeArray, ranges: list[slice], forms: list[Any]) -> None:
        self.view = _core.OwnView(array)
        self._ranges, self._forms = ranges, forms
        self._owners: dict[int, weakref.ref[Any]] = {}
        """Of each one's memory. They live as long as any tensor on it."""
        self.means = list(map(self._make, range(len(forms))))
        self.addresses = list(map(_address_of, self.means))
        self.ids = list(map(id, self.means))

    def _make(self, index: int) -> Mean:
        memory = self.view.bytes()[self._ranges[index]]
        self._owners[index] = weakref.ref(memory)
        mean: Mean = torch.Tensor._make_subclass(Mean, store.tensor_on(memory, self._forms[index]))
        return mean

    def find_kept(self, attached: list[bool]) -> list[int]:
        """Those whose memory the program still has, though they are no parameter's gradient."""
        is_in_place = list(map(_address_of, self.means)) == self.addresses
        if is_in_place and holders(self.means) == sum(attached) * AS_GRAD:
            return []
        kept = []
        for index, address in enumerate(self.addresses):
            if _address_of(self.means[index]) == address:
                if not attached[index] and holders(self.means[index : index + 1]) > 1:
                    kept.append(index)
            elif self._owners[index]() is None:
                self.means[index] = self._make(index)
                self.ids[index] = id(self.means[index])
            else:
                kept.append(index)
        return kept


class Means:
    """Parameter `i` has gradient `i + 1`, as in `Slots`."""

    is_exposed = False

    def __init__(self, params: list[Any], group: Group, bucket_bytes: Any, order: str) -> None:
        self._params = params
        self._forms = list(map(store.form_of, params))
        self._strides = [each.stride() for each in self._forms]
        self._usage = np.ones(len(params), np.float32)
        described = [
            (parse_dtype("shard", each.dtype)[0], each.shape) for each in (self._usage, *params)
        ]
        size = parse_size("shard", "bucket_bytes", bucket_bytes)
        self._core = _core.SharedMean(group._core, described, size, order == "forward")
        self._array = self._core.array()
        memory = self._array.bytes()
        offsets = [self._core.offset(index + 1) for index in range(len(params))]
        self._ranges = [
            slice(at, at + each.nbytes) for at, each in zip(offsets, params, strict=True)
        ]
        self._shared = [
            store.Shared(memory[each], form)
            for each, form in zip(self._ranges, self._forms, strict=True)
        ]
        self._mean_usage = memory[self._core.offset(USAGE) :][: self._usage.nbytes].view(np.float32)
        self._indices = {id(each): index for index, each in enumerate(params)}
        self._views = _Views(self._array, self._ranges, self._forms)
        self._earlier_views: _Views | None = None
        self._staying: set[int] = set()  # They had a gradient of the program's before the step.
        # The program has kept these for several steps. Each would hold on to a whole set of views.
        self._collected: set[int] = set()
        self.is_in_step = False
        self.expect = self._core.announce

    def begin(self) -> None:
        self.is_in_step = True
        attached = self._find_attached()
        if kept := self._views.find_kept(attached):
            for index in [*kept, *np.flatnonzero(attached)]:
                self._views.view.hold(*self._place_of(index))
            self._switch_views()
        pairs = enumerate(zip(map(_grad_of, self._params), self._views.means, strict=True))
        self._staying = {at for at, (grad, mean) in pairs if grad is not None and grad is not mean}
        self._usage[:] = 1

    def _find_attached(self) -> list[bool]:
        return list(map(operator.is_, map(_grad_of, self._params), self._views.means))

    def _place_of(self, index: int) -> tuple[int, int]:
        return self._ranges[index].start, self._forms[index].nbytes

    def _switch_views(self) -> None:
        """A loop's variable often keeps one gradient for one more step. Two sets then alternate."""
        views = self._earlier_views
        kept = views.find_kept([False] * len(self._params)) if views else []
        self._collected.update(kept)
        if views is None or kept:
            views = _Views(self._array, self._ranges, self._forms)
        self._earlier_views, self._views = self._views, views

    def send(self, index: int, param: Any) -> None:
        gradient = param.grad
        if gradient is None:
            self._usage[index] = 0
            self._core.post(index + 1, 0)
            return
        if not (address := _core.address_if_like(gradient, self._shared[index].whole)):
            gradient = store.laid_like(gradient, self._forms[index])
            address = _address_of(gradient)
        self._core.post(index + 1, address)
        if index not in self._staying:
            param.grad = None  # The next layer's gradient then reuses warm memory.

    def end(self) -> None:
        self._core.post(USAGE, self._usage.ctypes.data)

    def finish(self, cause: int) -> None:
        self._core.end_step(cause)
        self._views.view.look()
        self._views.view.refresh()
        for index in self._mean_usage.nonzero()[0].tolist():
            param, mean = self._params[index], self._views.means[index]
            mean.noted = ()
            if index in self._staying and self._is_held(index):
                param.grad.detach().copy_(self._shared[index].whole)
            elif index in self._collected:
                param.grad = self._shared[index].whole.clone()
            else:
                param.grad = mean
        self.is_in_step = False

    def _is_held(self, index: int) -> bool:
        param, earlier = self._params[index], self._earlier_views
        if param.grad is None or param.grad.layout is not torch.strided:
            return False
        is_listed = earlier is not None and param.grad is earlier.means[index]
        return holders([param.grad]) > AS_GRAD + is_listed

    def stats(self) -> GradStats:
        return GradStats(**self._core.stats())

    # The rest is for the optimizer's step.

    def find_sources(self, params: list[Any], gradients: list[Any]) -> list[store.Shared | None]:
        """The node's copy of each gradient, or None where this rank has something else."""
        views = self._views
        sources = dict(zip(zip(self._indices, views.ids, strict=True), self._shared, strict=True))
        has_copies = views.view.look()
        addresses, strides = (
            list(map(each, views.means)) for each in (_address_of, torch.Tensor.stride)
        )
        if has_copies or addresses != views.addresses or strides != self._strides:
            for index, key in enumerate(list(sources)):
                is_in_place = (addresses[index], strides[index]) == (
                    views.addresses[index],
                    self._strides[index],
                )
                if not is_in_place or views.view.differs(*self._place_of(index)):
                    del sources[key]
        return list(map(sources.get, zip(map(id, params), map(id, gradients), strict=True)))

    def catch_up(self, params: list[Any]) -> None:
        """The ranks have taken the steps that were noted on these gradients."""
        has_copies = self._views.view.look()
        for index in map(self._indices.__getitem__, map(id, params)):
            self._views.means[index].noted = ()
            if has_copies:
                self._views.view.catch_up(*self._place_of(index))
