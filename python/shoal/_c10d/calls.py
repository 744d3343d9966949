"""The calls of a `torch.distributed` backend, on a group of the core."""

from __future__ import annotations

import datetime
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from shoal import _core
from shoal._base import exit as _exit
from shoal._c10d import plans as _plans
from shoal._c10d import reductions as _reductions
from shoal._c10d import sparse as _sparse
from shoal._c10d.futures import Completer
from shoal._c10d.plans import Call, Plan, movement
from shoal._c10d.reductions import Tensors
from shoal._c10d.work import C10dWork, Finish
from shoal._comm.work import drop_finished
from shoal._errors import Error

UNSET = datetime.timedelta(milliseconds=-1)
_TIMEOUT_AFTER_FAILURE = 5.0

Outcome = C10dWork | Tensors
"""A call that is under way, or the result of one that has blocked."""


def _only(called: str, items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"{called}: expected one tensor per process, not {len(items)}.")
    return items[0]


def _counts(tensors: Tensors) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _timeout(opts: Any) -> float | None:
    timeout = opts.timeout
    return None if timeout == UNSET or not timeout else timeout.total_seconds()


def _split_counts(tensor: Any, splits: Sequence[int] | None, ranks: int) -> list[int]:
    rows = len(tensor) if tensor.dim() else 1
    splits = splits or [rows // ranks] * ranks
    if len(splits) != ranks or sum(splits) != rows or min(splits) < 0:
        raise ValueError(
            f"all_to_all: split sizes {list(splits)} do not divide the {rows} rows of the tensor "
            f"among {ranks} ranks."
        )
    return [split * tensor.shape[1:].numel() for split in splits]


class Calls:
    """The names and the arguments of the calls are those of PyTorch's class `Backend`."""

    def __init__(self, core: _core.Group, timeout: datetime.timedelta) -> None:
        self._core: _core.Group | None = core
        self._completer = Completer(core.leave)
        self._rank, self._size = core.rank, core.size
        self._count = 0
        self._to_finish: dict[int, C10dWork] = {}
        self._has_background_calls = False
        self.stands_in_for_gloo = False
        self.options = torch._C._distributed_c10d.Backend.Options("shoal", timeout)
        _exit.watch()

    @property
    def core(self) -> _core.Group:
        if self._core is None:
            raise Error("this process group has been destroyed.")
        if threading.get_ident() in self._completer.thread_ids:
            self._completer.callbacks_make_calls = True
        return self._core

    def as_work(self, outcome: Outcome) -> C10dWork:
        return outcome if isinstance(outcome, C10dWork) else C10dWork((), outcome, self._completer)

    def getBackendName(self) -> str:
        return "shoal"

    def _get_sequence_number_for_group(self) -> int:
        return self._count

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        self.core.set_timeout(timeout.total_seconds())
        self.options._timeout = timeout

    _set_default_timeout = set_timeout  # Gloo's name for it.

    def shutdown(self) -> None:
        """Finishes the collectives that are under way."""
        if self._core is None:
            return
        # While an exception is on its way, the peers may never make the calls that are pending.
        is_failing, last = _exit.is_unwinding(), self._core.after_queued()
        if is_failing and not last.wait_for(_TIMEOUT_AFTER_FAILURE):
            self.abort()
            return
        last.wait()
        self._completer.close(abandon=False)
        self._finish_earlier()
        if not self.stands_in_for_gloo:  # A group of Gloo's works for as long as it is held.
            self._release()

    def abort(self) -> None:
        self._completer.close(abandon=True)
        self._release()

    def _release(self) -> None:
        self._core, self._completer = None, Completer(lambda: None)
        self._to_finish.clear()

    def _outcome(
        self, pending: Sequence[Any], result: Tensors, finishes: Sequence[Finish], background: bool
    ) -> Outcome:
        """A result is there after a later blocking call, even if nobody has waited for it."""
        self._count = number = self._count + 1
        if not background:
            if finishes:
                C10dWork([*filter(None, pending)], result, self._completer, finishes).wait()
            if self._has_background_calls:
                self._finish_earlier()
            return result
        self._has_background_calls = True
        if not finishes:
            return C10dWork(pending, result, self._completer)
        finishes = [*finishes, functools.partial(self._to_finish.pop, number, None)]
        work = C10dWork(pending, result, self._completer, finishes)
        self._to_finish[number] = work
        return work

    def _finish_earlier(self) -> None:
        """After a call that has followed all others."""
        self._has_background_calls = False
        for number, work in self._to_finish.copy().items():
            if work.is_completed():
                self._to_finish.pop(number, None)
        drop_finished()

    def _run(self, opts: Any, result: Any, *plans: Plan) -> Outcome:
        core, timeout, background = self.core, _timeout(opts), opts.asyncOp
        pending: list[Any] = []
        finishes: list[Finish] = []
        for plan in plans:
            pending.append(core.call(*plan.call, timeout, background))
            finishes += plan.finishes
        return self._outcome(pending, result, finishes, background)

    def _per_rank(self, called: str, tensors: Tensors) -> list[int]:
        """The counts of a list with a tensor per rank, or none if they are all equal."""
        if len(tensors) != self._size:
            raise ValueError(
                f"{called}: expected a list of {self._size} tensors, not {len(tensors)}."
            )
        counts = _counts(tensors)
        return counts if len(set(counts)) > 1 else []

    def _equal_parts(self, called: str, lists: Any, root: int) -> Tensors:
        parts = _only(called, lists) if root == self._rank else []
        if root == self._rank and self._per_rank(called, parts):
            raise ValueError(f"{called}: the tensors of the list must have the same size.")
        return parts

    def _reduction(self, call: Call) -> Plan:
        return _plans.reduction(call, self._rank, self._size)

    def barrier(self, opts: Any) -> Outcome:
        timeout, background = _timeout(opts), opts.asyncOp
        earlier = [each.is_completed for each in self._to_finish.copy().values()]
        if timeout is None or background:
            return self._outcome([self._barrier(timeout, background)], [], earlier, background)
        # Only the wait ends after `timeout`. The call goes on, and the group stays whole.
        longest = max(timeout, self.options._timeout.total_seconds())
        work = self._outcome([self._barrier(longest, True)], [], earlier, True)
        self.as_work(work).wait(opts.timeout)
        return []

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool) -> None:
        """Only rank 0 has a timeout of its own. The error always names all that are missing."""
        timeout = (
            opts.timeout.total_seconds() if self._rank == 0 and opts.timeout != UNSET else None
        )
        self._outcome([self._barrier(timeout, False)], [], (), False)

    def _barrier(self, timeout: float | None, background: bool) -> Any:
        return self.core.call(*Call("barrier", (), ()), timeout, background)

    def broadcast(self, tensors: Tensors, opts: Any) -> Outcome:
        if not 0 <= (at := opts.rootTensor) < len(tensors):
            raise ValueError(f"broadcast: there is no tensor {at} in a list of {len(tensors)}.")
        plan = movement("broadcast", (), [tensors[at]], opts.rootRank)
        if len(tensors) > 1:
            plan = plan.then_copy([tensors[at]], [[each] for each in tensors])
        return self._run(opts, tensors, plan)

    def allreduce(self, tensors: Tensors, opts: Any) -> Outcome:
        first, op = tensors[0], _reductions.FOR_ANY_DTYPE.get(hash(opts.reduceOp))
        if op and len(tensors) == 1 and not first.is_sparse:
            # The most common call skips the lists of the general path, which would double its cost.
            background = opts.asyncOp
            call = self.core.all_reduce_tensor(first, op, _timeout(opts), background)
            return self._outcome((call,), tensors, (), background)
        op, factor = _reductions.parse(opts.reduceOp)
        _reductions.fold_into_first(tensors, op)
        _reductions.scaled([first], factor, in_place=True)
        copy = _plans.copying([first], [[each] for each in tensors[1:]])
        return self._all_reduce([first], op, opts, tensors, copy)

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Outcome:
        op, factor = _reductions.parse(opts.reduceOp)
        _reductions.scaled(tensors, factor, in_place=True)
        torch.autograd.graph.increment_version(tensors)  # Gloo ends this one with a copy.
        return self._all_reduce(tensors, op, opts, tensors)

    def _all_reduce(
        self, tensors: Tensors, op: str, opts: Any, result: Any, last: Sequence[Finish] = ()
    ) -> Outcome:
        core, timeout, background = self.core, _timeout(opts), opts.asyncOp
        by_dtype: dict[object, list[Any]] = {}
        pending: list[Any] = []
        finishes: list[Finish] = []
        for tensor in tensors:
            if tensor.is_sparse:
                pending.append(core.gather_entries(_sparse.pack(tensor, op), op, timeout))
                finishes.append(functools.partial(_store_sparse, tensor, op, pending[-1].wait))
            else:
                by_dtype.setdefault(tensor.dtype, []).append(tensor)
        for alike in by_dtype.values():
            plan = self._reduction(Call("all_reduce", (), alike, 0, op))
            pending.append(core.call(*plan.call, timeout, background))
            finishes += plan.finishes
        return self._outcome(pending, result, [*finishes, *last], background)

    def reduce(self, tensors: Tensors, opts: Any) -> Outcome:
        op, factor = _reductions.parse(opts.reduceOp)
        root = opts.rootRank
        data = _reductions.scaled([_only("reduce", tensors)], factor, in_place=root == self._rank)
        return self._run(opts, tensors, self._reduction(Call("reduce", (), data, root, op)))

    def _all_gather(self, outputs: Tensors, tensor: Any) -> Plan:
        counts = self._per_rank("all_gather", outputs)
        return movement("all_gather", [tensor], outputs, out_counts=counts)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Outcome:
        """With several inputs, each list of `outputs` receives all of them, rank after rank."""
        if len(outputs) != len(inputs) or not inputs:
            raise ValueError(f"all_gather: got {len(outputs)} lists for {len(inputs)} tensors.")
        if len(inputs) == 1:
            return self._run(opts, outputs[0], self._all_gather(outputs[0], inputs[0]))
        plan = movement("all_gather", inputs, outputs[0]).then_copy(outputs[0], outputs[1:])
        result = [tensor for each in outputs for tensor in each]
        return self._run(opts, result, plan)

    def allgather_coalesced(self, outputs: Any, inputs: Tensors, opts: Any) -> Outcome:
        """`outputs[rank][i]` receives that rank's `inputs[i]`."""
        pairs = zip(zip(*outputs, strict=True), inputs, strict=True)
        result = [tensor for of_rank in outputs for tensor in of_rank]
        return self._run(opts, result, *(self._all_gather(*pair) for pair in pairs))

    def all_gather_single(self, output: Any, tensor: Any, opts: Any) -> Outcome:
        plan = movement("all_gather", [tensor], [output])
        is_in_parts = self.stands_in_for_gloo and opts.asyncOp and output.dim()
        return self._run(opts, [*output.chunk(self._size)] if is_in_parts else [output], plan)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Outcome:
        pairs = zip(inputs, outputs, strict=True)
        return self._run(opts, outputs, *(movement("all_gather", [x], [out]) for x, out in pairs))

    def _reduce_scatter(
        self, output: Any, parts: Tensors, opts: Any, counts: Sequence[int] = ()
    ) -> Plan:
        op, factor = _reductions.parse(opts.reduceOp)
        parts = _reductions.scaled(parts, factor, in_place=False)
        return self._reduction(Call("reduce_scatter", parts, [output], 0, op, counts))

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Outcome:
        output, parts = _only("reduce_scatter", outputs), _only("reduce_scatter", inputs)
        counts = self._per_rank("reduce_scatter", parts)
        return self._run(opts, outputs, self._reduce_scatter(output, parts, opts, counts))

    def reduce_scatter_single(self, output: Any, tensor: Any, opts: Any) -> Outcome:
        return self._run(opts, [output], self._reduce_scatter(output, [tensor], opts))

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> Outcome:
        pairs = zip(outputs, inputs, strict=True)
        return self._run(opts, outputs, *(self._reduce_scatter(y, [x], opts) for y, x in pairs))

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Outcome:
        parts = self._equal_parts("gather", outputs, root := opts.rootRank)
        return self._run(opts, parts, movement("gather", [_only("gather", inputs)], parts, root))

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Outcome:
        parts = self._equal_parts("scatter", inputs, root := opts.rootRank)
        return self._run(
            opts, outputs, movement("scatter", parts, [_only("scatter", outputs)], root)
        )

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Outcome:
        plan = movement(
            "all_to_all", inputs, outputs, in_counts=_counts(inputs), out_counts=_counts(outputs)
        )
        return self._run(opts, outputs, plan)

    def all_to_all_single(
        self, output: Any, tensor: Any, output_splits: Any, input_splits: Any, opts: Any
    ) -> Outcome:
        # Always the uneven form, since one rank may spell out the splits that another leaves out.
        in_counts = _split_counts(tensor, input_splits, self._size)
        out_counts = _split_counts(output, output_splits, self._size)
        plan = movement(
            "all_to_all", [tensor], [output], in_counts=in_counts, out_counts=out_counts
        )
        return self._run(opts, [output], plan)

    def send(self, tensors: Tensors, dst: int, tag: int) -> Outcome:
        call = self.core.start_send(_only("send", _plans.bits(tensors)), dst, tag, False)
        return C10dWork([call] if call else [], tensors, self._completer, is_message=True)

    def recv(self, tensors: Tensors, src: int | None, tag: int) -> Outcome:
        room = _only("recv", _plans.bits(tensors))
        call = self.core.start_recv(room, src, tag, self.stands_in_for_gloo)
        return C10dWork([call], tensors, self._completer, is_message=True)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Outcome:
        return Calls.recv(self, tensors, None, tag)


def _store_sparse(tensor: Any, op: str, gathered: Callable[[], Any]) -> None:
    _sparse.store_sum(tensor, op, *gathered())
