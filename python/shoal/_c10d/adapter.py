"""Makes a backend of the calls on PyTorch 2.13, where no class in Python can be one.

Kernels for the operators `c10d::*` take the calls on shoal's groups, and pass on all others.
"""

from __future__ import annotations

import datetime
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as _c10d

from shoal._c10d.backend import PYTORCH, DispatchedCalls, current, tensors_in
from shoal._c10d.calls import Calls
from shoal._c10d.work import C10dWork

_CPU = torch.device("cpu")
_KEY = torch._C.DispatchKey
_METHODS = {
    "barrier": "barrier",
    "monitored_barrier_": "monitored_barrier",
    "broadcast_": "broadcast",
    "allreduce_": "allreduce",
    "allreduce_coalesced_": "allreduce_coalesced",
    "reduce_": "reduce",
    "allgather_": "allgather",
    "allgather_coalesced_": "allgather_coalesced",
    "_allgather_base_": "all_gather_single",
    "allgather_into_tensor_coalesced_": "all_gather_single_coalesced",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_single_coalesced",
    "gather_": "gather",
    "scatter_": "scatter",
    "alltoall_": "alltoall",
    "alltoall_base_": "all_to_all_single",
    "send": "send",
    "recv_": "recv",
    "recv_any_source_": "recv_anysource",
}
# The operators' arguments that are not the methods'.
_IN_OPTIONS = {"reduce_op", "root_rank", "root_tensor", "async_op", "timeout"}
_UNUSED = {"process_group", "tensor", "device_ids", "sparse_indices"}


class AdaptedBackend(DispatchedCalls):
    name = Calls.getBackendName

    def rank(self) -> int:
        return self._rank

    def size(self) -> int:
        return self._size

    # `_set_pg_timeout` passes over any other class.
    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return dist.ProcessGroupGloo


def _backend_of(group: Any) -> AdaptedBackend | None:
    backend = getattr(group, "_backend", None)
    return backend if type(backend) is AdaptedBackend else None


class _Holder(dist.ProcessGroup):  # type: ignore[misc]
    """C++ keeps a Work of Python's alive only if it has got that from a group."""

    def __init__(self, work: Any) -> None:
        super().__init__(0, 1)
        self._work = work

    def barrier(self, _options: Any) -> Any:
        return self._work


def _reduction(boxed: Any) -> Any:
    """A kernel is told only the kind, so the factor of PREMUL_SUM comes from the group's caller."""
    kind = dist.ReduceOp.RedOpType(boxed.op())
    if kind != dist.ReduceOp.RedOpType.PREMUL_SUM:
        return kind
    for each in current.arguments:
        if isinstance(op := getattr(each, "reduceOp", each), dist.ReduceOp):
            return op
    raise ValueError("on PyTorch 2.13, PREMUL_SUM works only in calls of torch.distributed.")


def _options(given: dict[str, Any]) -> Any:
    return types.SimpleNamespace(
        reduceOp=_reduction(given["reduce_op"]) if "reduce_op" in given else None,
        rootRank=given.get("root_rank"),
        rootTensor=given.get("root_tensor"),
        asyncOp=given.get("async_op"),
        timeout=datetime.timedelta(milliseconds=given.get("timeout", -1)),
    )


def _kernel(name: str) -> Callable[..., Any]:
    operator = getattr(torch.ops.c10d, name).default
    defaults = {each.name: each.default_value for each in operator._schema.arguments}
    passed = [each for each in defaults if each not in _IN_OPTIONS | _UNUSED]
    group_at = list(defaults).index("process_group")

    def kernel(keys: Any, *arguments: Any) -> Any:
        keys = keys.remove(_KEY.BackendSelect)
        backend = _backend_of(dist.ProcessGroup.unbox(arguments[group_at]))
        if backend is None or keys.highestPriorityTypeId() not in (_KEY.CPU, _KEY.SparseCPU):
            return operator.redispatch(keys, *arguments)
        given = defaults | dict(zip(defaults, arguments, strict=False))
        values = [given[each] for each in passed]
        if name == "monitored_barrier_":
            return backend.monitored_barrier(_options(given), *values)
        options = [_options(given)] if "async_op" in given else []
        made = getattr(backend, _METHODS[name])(*values, *options)
        work = dist.ProcessGroup.barrier(_Holder(made)).boxed()
        return (arguments[0], work) if len(operator._schema.returns) == 2 else work

    return kernel


def _add_kernels() -> None:
    """On first need, since they cost every group of the process some microseconds for each call.

    A kernel for the CPU would replace PyTorch's, and could then call that only with the GIL held,
    which deadlocks with Gloo's threads. BackendSelect is the last stop before it.
    """
    with _adding:
        for name in _METHODS.keys() - _added:
            _library.impl(name, _kernel(name), "BackendSelect", with_keyset=True)
            _added.add(name)


def with_kernels(inherited: Callable[..., Any]) -> Callable[..., Any]:
    def method(*arguments: Any, **keywords: Any) -> Any:
        _add_kernels()
        return inherited(*arguments, **keywords)

    return method


def with_shortcut(name: str, dispatched: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel in Python costs more than a small call, so this skips it where nobody could tell."""
    call = getattr(Calls, name)
    count, has_options = call.__code__.co_argcount - 1, "opts" in call.__code__.co_varnames

    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if keywords and "opts" in keywords and len(arguments) == count - 1:
            arguments += (keywords.pop("opts"),)
        if (
            len(arguments) == count
            and not keywords
            and (type(arguments[-1]) in _OPTIONS if has_options else type(arguments[0]) is list)
            and _are_plain(arguments[:-1])
            and (name != "barrier" or self._others is None or arguments[0].device == _CPU)
            # No mode, transform or trace, no profiler, and no compiled graph that awaits the call.
            and not _included_keys().raw_repr() & _UNUSUAL_KEYS
            and not (_is_profiling() or _are_calls_registered())
        ):
            outcome = call(backend := self._backend, *arguments)
            if type(outcome) is C10dWork:
                return outcome
            caller = sys._getframe().f_back
            return None if caller and caller.f_globals is PYTORCH else backend.as_work(outcome)
        everything = (*arguments, *keywords.values())
        if all(each.is_cpu for each in tensors_in(everything)):
            _add_kernels()
        outer, current.arguments = current.arguments, everything
        try:
            return dispatched(self, *arguments, **keywords)
        finally:
            current.arguments = outer

    return method


def _are_plain(values: Any) -> bool:
    for each in values:
        if type(each) is torch.Tensor:
            if not each.is_cpu or each.requires_grad:
                return False
        elif not (_are_plain(each) if type(each) is list else type(each) is int):
            return False
    return True


_OPTIONS = {
    value for name, value in vars(torch._C._distributed_c10d).items() if name.endswith("Options")
}
_included_keys = torch._C._dispatch_tls_local_include_set
_is_profiling = torch.autograd._profiler_enabled
_are_calls_registered = torch._C._distributed_c10d._allow_inflight_collective_as_graph_input
_UNUSUAL_KEYS = ~(torch._C.DispatchKeySet(_KEY.BackendSelect).add(_KEY.ADInplaceOrView).raw_repr())


def _get_backend(group: Any = None) -> Any:
    """`monitored_barrier` refuses any name but Gloo's."""
    is_for_barrier = sys._getframe(1).f_code.co_name == "monitored_barrier"
    if is_for_barrier and _backend_of(group or dist.group.WORLD):
        return dist.Backend.GLOO
    return _plain_get_backend(group)


def _check_batch(operations: Any) -> None:
    """Only on a plain group does `batch_isend_irecv` keep NCCL's messages from deadlocking."""
    _plain_check_batch(operations)
    for each in operations:
        if _backend_of(each.group) and each.group._others is not None and not each.tensor.is_cpu:
            each.group = each.group._others


_library = torch.library.Library("c10d", "IMPL")
_added: set[str] = set()
_adding = threading.Lock()
_plain_get_backend, _c10d.get_backend = _c10d.get_backend, _get_backend
_plain_check_batch, _c10d._check_p2p_op_list = _c10d._check_p2p_op_list, _check_batch
