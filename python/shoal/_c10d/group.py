"""The process group that programs hold. Its calls reach the backend through the dispatcher."""

from __future__ import annotations

import contextlib
import datetime
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from shoal import _core
from shoal._c10d import backend as _backend
from shoal._c10d.calls import Calls
from shoal._c10d.uncompiled import hide_from_compiler
from shoal._c10d.work import C10dWork, DispatchedWork

if _backend.IS_NATIVE:
    Backend: Any = _backend.NativeBackend
else:
    from shoal._c10d import adapter as _adapter

    Backend = _adapter.AdaptedBackend

_CPU = torch.device("cpu")
_TYPES = dist.ProcessGroup.BackendType


class ProcessGroupShoal(dist.ProcessGroup):  # type: ignore[misc]
    """The names and the arguments of the methods are PyTorch's."""

    def __init__(
        self, core: _core.Group, store: Any, timeout: datetime.timedelta, others: Any = None
    ) -> None:
        """`others` is a plain group of the same ranks, whose backends serve the other devices."""
        super().__init__(core.rank, core.size)
        self._backend = Backend(core, timeout)
        self._store = store
        self._others = others
        self._name = self._description = ""
        self._splits: dict[tuple[int, ...], int] = {}
        types = [] if others is None else [*map(self._adopt, others._device_types)]
        # PyTorch keeps one backend of each type.
        own_type = _TYPES.UNDEFINED if _TYPES.CUSTOM in types else _TYPES.CUSTOM
        self._register_backend(_CPU, own_type, self._backend if _backend.IS_NATIVE else None)
        self._set_default_backend([*types, own_type][0])

    def _adopt(self, device: Any) -> Any:
        backend = self._others._get_backend(device)
        kind = dist.Backend.backend_type_map.get(backend.name(), _TYPES.CUSTOM)
        self.bound_device_id = self._others.bound_device_id
        self._register_backend(device, kind, backend)
        return kind

    # Unless it finds its own functions here, C++ looks for overrides in every call. That takes
    # time, and runs signal handlers at a place where DDP swallows their exceptions.
    getBackendName = dist.ProcessGroup.name
    getRank = dist.ProcessGroup.rank
    getSize = dist.ProcessGroup.size

    def name(self) -> str:
        return "shoal"

    def _get_backend_name(self) -> str:
        if self._others is not None:
            return str(self._others._get_backend_name())
        return "gloo" if self._backend.stands_in_for_gloo else "shoal"

    def _get_backend(self, device: Any) -> Any:
        return self._backend if torch.device(device).type == "cpu" else super()._get_backend(device)

    def _get_sequence_number_for_group(self) -> int:
        return int(self._backend._get_sequence_number_for_group())

    def _set_sequence_number_for_group(self) -> None:
        """All ranks count their calls from 0."""

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name
        if self._others is not None:
            self._others._set_group_name(name)

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
        if self._others is not None:
            self._others._set_group_desc(description)

    def get_group_store(self) -> Any:
        return self._store

    def _parts(self) -> list[Any]:
        return [self._backend] if self._others is None else [self._backend, self._others]

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        for part in self._parts():
            part.set_timeout(timeout)

    def shutdown(self) -> None:
        for part in self._parts():
            part.shutdown()

    def abort(self) -> None:
        for part in self._parts():
            part.abort()

    def label_for(self, ranks: Sequence[int]) -> str:
        """What the members of a new sub-group agree on, whichever other groups each has made."""
        count = self._splits[tuple(ranks)] = self._splits.get(tuple(ranks), 0) + 1
        return f"{list(ranks)}/{count}"

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: datetime.timedelta | None = None,
        opts: Any = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: Sequence[Any] | None = None,
    ) -> Any:
        ranks = list(ranks) if _backend.IS_NATIVE else sorted(ranks)  # As each release does.
        others, wanted = None, device_types or self._device_types
        if self._others is not None and (devices := [each for each in wanted if each != _CPU]):
            others = self._others.split_group(ranks, timeout, opts, group_name, group_desc, devices)
        if self.rank() not in ranks or _CPU not in wanted:
            return others
        name = group_name or f"{self._name}:split:{ranks}"
        timeout = timeout or self._backend.options._timeout
        label = self.label_for(ranks)
        core = self._backend.core.subgroup(ranks, f"torch:{name}", timeout.total_seconds(), label)
        group = ProcessGroupShoal(core, dist.PrefixStore(f"{name}/", self._store), timeout, others)
        group._backend.stands_in_for_gloo = self._backend.stands_in_for_gloo
        group.setGroupName(name)
        group.setGroupDesc(group_desc or f"{self._description}:split")
        return group

    splitGroup = split_group

    def gather_single(self, output: Any, input: Any, opts: Any) -> Any:
        """PyTorch has no way to pass this one to a backend in Python."""
        if not input.is_cpu:
            return super().gather_single(output, input, opts)
        if opts.rootRank != self.rank():
            return self.gather([], [input], opts)
        return self.gather([output.view(self.size(), *input.shape).unbind()], [input], opts)

    gather_into_tensor = gather_single


def _dispatching(name: str) -> Callable[..., Any]:
    """PyTorch's method of that name, but with a whole Work as its result."""
    inherited, current = getattr(dist.ProcessGroup, name), _backend.current

    def method(self: ProcessGroupShoal, *arguments: Any, **keywords: Any) -> Any:
        earlier = current.works
        made: list[C10dWork] = []
        try:
            current.works = made
            outer = inherited(self, *arguments, **keywords)
        finally:
            current.works = earlier
        if not made or type(outer) is not dist.Work:
            return outer
        return DispatchedWork(outer, made[-1]) if made[-1]._calls else made[-1]

    # By this name, C++ sees that its override is the caller, and does not call that again.
    method.__code__ = method.__code__.replace(co_name=name)
    return method if _backend.IS_NATIVE else _adapter.with_shortcut(name, method)


def _alias(older: str, name: str) -> property:
    def get(self: ProcessGroupShoal) -> Any:
        # C++ tries the older name next, and must not find a second override there.
        is_for_cpp = sys._getframe(1).f_globals is globals()
        return getattr(super(ProcessGroupShoal, self), older) if is_for_cpp else getattr(self, name)

    return property(get)


def _let_cpp_pass_by() -> None:
    """Before the methods are there: C++ remembers that it has found no override, and saves time."""
    blank = dist.ProcessGroup.__new__(ProcessGroupShoal)
    dist.ProcessGroup.__init__(blank, 0, 1)
    x = torch.empty(0, device="cpu")
    values = {"output": x, "tensor": x, "dst": 0, "src": 0, "tag": 0}
    for name in _backend.CALLS:
        _, *names = inspect.signature(getattr(Calls, name)).parameters
        with contextlib.suppress(RuntimeError):  # The group has no backend.
            getattr(blank, name)(*(values.get(each, []) for each in names if each != "opts"))


if _backend.IS_NATIVE:
    _let_cpp_pass_by()
for _name in _backend.CALLS:
    setattr(ProcessGroupShoal, _name, _dispatching(_name))
for _old, _name in _backend.OLDER_NAMES.items():
    setattr(ProcessGroupShoal, _old, _alias(_old, _name))
if not _backend.IS_NATIVE:
    # A program that boxes a group goes on to call the operators itself.
    for _name in ("boxed", "monitored_barrier"):
        setattr(ProcessGroupShoal, _name, _adapter.with_kernels(getattr(dist.ProcessGroup, _name)))
hide_from_compiler(ProcessGroupShoal)
