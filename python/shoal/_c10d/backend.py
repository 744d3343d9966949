"""The backend "shoal", as PyTorch's operators `c10d::*` call it. It does not link libtorch."""

from __future__ import annotations

import datetime
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from shoal import _core
from shoal._c10d.calls import UNSET, Calls
from shoal._c10d.uncompiled import hide_from_compiler
from shoal._c10d.work import C10dWork

_Base: Any = torch._C._distributed_c10d.Backend
IS_NATIVE = tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 14)
"""Whether a class in Python can be a backend."""

CALLS = {
    "barrier": "barrier",
    "broadcast": "broadcast",
    "allreduce": "all_reduce",
    "allreduce_coalesced": "all_reduce",
    "reduce": "reduce",
    "allgather": "all_gather",
    "allgather_coalesced": "all_gather",
    "all_gather_single": "all_gather",
    "all_gather_single_coalesced": "all_gather",
    "reduce_scatter": "reduce_scatter",
    "reduce_scatter_single": "reduce_scatter",
    "reduce_scatter_single_coalesced": "reduce_scatter",
    "gather": "gather",
    "scatter": "scatter",
    "alltoall": "all_to_all",
    "all_to_all_single": "all_to_all",
    "send": "send",
    "recv": "recv",
    "recv_anysource": "recvAnySource",
}
"""The methods that return a Work, and their names in a profile."""

OLDER_NAMES = {
    "_allgather_base": "all_gather_single",
    "allgather_into_tensor_coalesced": "all_gather_single_coalesced",
    "_reduce_scatter_base": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_single_coalesced",
    "alltoall_base": "all_to_all_single",
}

_DEFAULT_OPTIONS = types.SimpleNamespace(
    reduceOp=torch.distributed.ReduceOp.SUM, rootRank=0, rootTensor=0, asyncOp=True, timeout=UNSET
)


class _CurrentCall(threading.local):
    works: list[C10dWork] | None = None
    """While a group's call is under way, those that the dispatcher hides in Works of its own."""
    arguments: tuple[Any, ...] = ()
    """Of that call. Only the adapter keeps them."""


current = _CurrentCall()

PYTORCH = vars(torch.distributed.distributed_c10d)
"""The globals of its own functions, which need no Work from a blocking call. NCCL gives none."""


class DispatchedCalls(Calls):
    """Its calls also show in the profiler, and note their Work in `current`."""

    # PyTorch's own properties call themselves for ever, unless a subclass in Python hides them.
    supports_coalescing = supports_splitting = supports_time_estimate = False
    supports_shrinking = supports_reconfigure = supports_window = False


def tensors_in(argument: Any) -> list[Any]:
    return [each for each in tree_leaves(argument) if torch.is_tensor(each)]


def _observed(name: str, label: str) -> Callable[..., Any]:
    call, is_profiling = getattr(Calls, name), torch.autograd._profiler_enabled

    count = call.__code__.co_argcount - 1

    def method(self: Calls, *arguments: Any, opts: Any = _DEFAULT_OPTIONS) -> Any:
        if len(arguments) < count:  # The program has called the backend itself.
            arguments += (opts,)
        if not is_profiling():
            outcome = call(self, *arguments)
        else:
            prefix = "gloo" if self.stands_in_for_gloo else "shoal"
            # The inputs follow the outputs, if those are other tensors.
            tensors = [tensors_in(each) for each in arguments]
            inputs = [[], *filter(None, tensors)][-1]
            # A span that lasted until a background call's end could outlive its profile, and crash.
            with torch._C._profiler._RecordFunctionFast(f"{prefix}:{label}", inputs):
                outcome = call(self, *arguments)
        if type(outcome) is not C10dWork:
            group_call = sys._getframe().f_back
            if group_call and (caller := group_call.f_back) and caller.f_globals is PYTORCH:
                return None
        work = self.as_work(outcome)
        if (works := current.works) is not None:
            works.append(work)
        return work

    return method


for _name, _label in CALLS.items():
    setattr(DispatchedCalls, _name, _observed(_name, _label))


class NativeBackend(DispatchedCalls, _Base):  # type: ignore[misc]
    options: Any = None  # PyTorch looks for an override in the class.

    def __init__(self, core: _core.Group, timeout: datetime.timedelta) -> None:
        _Base.__init__(self, core.rank, core.size)
        super().__init__(core, timeout)


hide_from_compiler(Calls, DispatchedCalls)
