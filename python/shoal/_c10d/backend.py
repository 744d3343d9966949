"""The backend "shoal": a Python subclass of ProcessGroup, so that libtorch is not linked."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from shoal import _core
from shoal._base import exit as _exit
from shoal._c10d import rendezvous as _rendezvous
from shoal._c10d import sparse as _sparse
from shoal._c10d.work import C10dWork, Completer
from shoal._comm.work import hold
from shoal._errors import Error

_KIND = dist.ReduceOp.RedOpType
_PREMUL_SUM = hash(_KIND.PREMUL_SUM)
# A ReduceOp hashes like its kind, and that is by far the quickest way to learn which it is.
_OPS = {
    hash(_KIND.SUM): "sum",
    _PREMUL_SUM: "sum",
    hash(_KIND.AVG): "avg",
    hash(_KIND.PRODUCT): "prod",
    hash(_KIND.MIN): "min",
    hash(_KIND.MAX): "max",
    hash(_KIND.BAND): "band",
    hash(_KIND.BOR): "bor",
    hash(_KIND.BXOR): "bxor",
}
Tensors = Sequence[Any]


class _Call(NamedTuple):
    """The arguments of the core's `call`. The tensors of each list act as one array."""

    name: str
    inputs: Tensors
    outputs: Tensors
    root: int = 0
    op: str = "sum"
    in_counts: Sequence[int] = ()
    out_counts: Sequence[int] = ()


def _only(called: str, items: Any) -> Any:
    if not isinstance(items, (list, tuple)):
        return items
    if len(items) != 1:
        raise ValueError(f"{called}: expected one tensor per process, not {len(items)}.")
    return items[0]


def _counts(tensors: Tensors) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _reduction(opts: Any) -> tuple[str, Any]:
    """The core's name for the reduction, and the factor of PREMUL_SUM."""
    # DDP's `join` passes no options, and ProcessGroup's own overloads take a bare ReduceOp.
    op = _KIND.SUM if opts is None else getattr(opts, "reduceOp", opts)
    kind = hash(op)
    return _OPS[kind], op.factor if kind == _PREMUL_SUM else None


def _root(opts: Any) -> Any:
    return getattr(opts, "rootRank", opts or 0)


def _scaled(tensors: Tensors, factor: Any, *, in_place: bool) -> Tensors:
    if factor is None:
        return tensors
    with torch.no_grad():
        return [
            each.mul_(factor) if in_place else (each * factor).to(each.dtype) for each in tensors
        ]


def _split_counts(tensor: Any, splits: Sequence[int] | None, ranks: int) -> list[int]:
    rows = len(tensor) if tensor.dim() else 1
    splits = splits or [rows // ranks] * ranks
    if len(splits) != ranks or sum(splits) != rows or min(splits) < 0:
        raise ValueError(
            f"all_to_all: split sizes {list(splits)} do not divide the {rows} rows of the tensor "
            f"among {ranks} ranks."
        )
    return [split * tensor.shape[1:].numel() for split in splits]


class ProcessGroupShoal(dist.ProcessGroup):  # type: ignore[misc]
    """The names and the arguments of the methods are PyTorch's."""

    def __init__(self, core: _core.Group, store: Any) -> None:
        super().__init__(core.rank, core.size)
        self._open: tuple[_core.Group, Completer] | None = core, Completer(core)
        self._store = store
        _exit.watch()
        self._name = self._description = ""
        # Checkpoints ask for the device types. A real backend here would silently run all that is
        # not overridden.
        self._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.CUSTOM, None)

    def getBackendName(self) -> str:
        return "shoal"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> Any:
        return self._store

    def shutdown(self) -> None:
        # While an exception is on its way, the peers may never make the calls that are pending.
        self._close(abandon=_exit.is_unwinding())

    def abort(self) -> None:
        self._close(abandon=True)

    def _close(self, *, abandon: bool) -> None:
        if self._open is not None:
            self._open[1].close(abandon=abandon)
            self._open = None

    def _parts(self) -> tuple[_core.Group, Completer]:
        if self._open is None:
            raise Error("this process group has been destroyed.")
        return self._open

    def _run(self, opts: Any, result: Any, calls: Iterable[_Call]) -> C10dWork:
        core, completer = self._parts()
        background = getattr(opts, "asyncOp", True)
        works = [core.call(*call, background) for call in calls]
        return C10dWork([hold(work) for work in works if work is not None], result, completer)

    def _per_rank(self, called: str, tensors: Tensors) -> list[int]:
        """The counts of a list with a tensor per rank, or none if they are all equal."""
        if len(tensors) != self.size():
            raise ValueError(
                f"{called}: expected a list of {self.size()} tensors, not {len(tensors)}."
            )
        counts = _counts(tensors)
        return counts if len(set(counts)) > 1 else []

    def _equal_parts(self, called: str, lists: Any, is_root: bool) -> Tensors:
        parts = _only(called, lists) if is_root else []
        if is_root and self._per_rank(called, parts):
            raise ValueError(f"{called}: the tensors of the list must have the same size.")
        return parts

    def barrier(self, opts: Any = None) -> C10dWork:
        timeout = getattr(opts, "timeout", opts)
        if timeout is None or timeout <= datetime.timedelta(0):
            return self._run(opts, [], [_Call("barrier", (), ())])
        work = self._run(None, [], [_Call("barrier", (), ())])
        if not getattr(opts, "asyncOp", True):
            work.wait(timeout)
        return work

    def broadcast(self, tensors: Any, opts: Any = None) -> C10dWork:
        tensors = [_only("broadcast", tensors)]
        return self._run(opts, tensors, [_Call("broadcast", (), tensors, _root(opts))])

    def allreduce(self, tensors: Any, opts: Any = None) -> C10dWork:
        tensor = _only("all_reduce", tensors)
        op, factor = _reduction(opts)
        if factor is not None or tensor.is_sparse:
            return self.allreduce_coalesced([tensor], opts)
        # The most common call skips the lists of the general path, which would double its cost.
        core, completer = self._parts()
        call = core.all_reduce_as_gloo(tensor, op, getattr(opts, "asyncOp", True))
        return C10dWork(() if call is None else [hold(call)], [tensor], completer)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> C10dWork:
        op, factor = _reduction(opts)
        by_dtype: dict[object, list[Any]] = {}
        for tensor in _scaled(tensors, factor, in_place=True):
            if tensor.is_sparse:
                with torch.no_grad():
                    _sparse.all_reduce(self._parts()[0], tensor, op)
            else:
                by_dtype.setdefault(tensor.dtype, []).append(tensor)
        return self._run(
            opts, tensors, [_Call("all_reduce", (), each, 0, op) for each in by_dtype.values()]
        )

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None) -> C10dWork:
        tensors, root = [_only("reduce", tensors)], _root(opts)
        name, factor = _reduction(op if isinstance(opts, int) else opts)
        data = _scaled(tensors, factor, in_place=root == self.rank())
        return self._run(opts, tensors, [_Call("reduce", (), data, root, name)])

    def _all_gather_call(self, outputs: Tensors, tensor: Any) -> _Call:
        return _Call(
            "all_gather", [tensor], outputs, out_counts=self._per_rank("all_gather", outputs)
        )

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> C10dWork:
        parts = outputs if isinstance(inputs, torch.Tensor) else _only("all_gather", outputs)
        return self._run(opts, parts, [self._all_gather_call(parts, _only("all_gather", inputs))])

    def allgather_coalesced(self, outputs: Any, inputs: Tensors, opts: Any = None) -> C10dWork:
        """`outputs[rank][i]` receives that rank's `inputs[i]`."""
        pairs = zip(zip(*outputs, strict=True), inputs, strict=True)
        result = [tensor for of_rank in outputs for tensor in of_rank]
        return self._run(opts, result, [self._all_gather_call(*pair) for pair in pairs])

    def all_gather_single(self, output: Any, tensor: Any, opts: Any = None) -> C10dWork:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> C10dWork:
        pairs = zip(inputs, outputs, strict=True)
        return self._run(opts, outputs, [_Call("all_gather", [x], [out]) for x, out in pairs])

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> C10dWork:
        parts = inputs if isinstance(outputs, torch.Tensor) else _only("reduce_scatter", inputs)
        outputs = [_only("reduce_scatter", outputs)]
        op, factor = _reduction(opts)
        counts = self._per_rank("reduce_scatter", parts)
        parts = _scaled(parts, factor, in_place=False)
        return self._run(opts, outputs, [_Call("reduce_scatter", parts, outputs, 0, op, counts)])

    def reduce_scatter_single(self, output: Any, tensor: Any, opts: Any = None) -> C10dWork:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> C10dWork:
        op, factor = _reduction(opts)
        pairs = zip(_scaled(inputs, factor, in_place=False), outputs, strict=True)
        return self._run(
            opts, outputs, [_Call("reduce_scatter", [x], [out], 0, op) for x, out in pairs]
        )

    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> C10dWork:
        root = _root(opts)
        lists = [outputs] if isinstance(inputs, torch.Tensor) else outputs
        parts = self._equal_parts("gather", lists, root == self.rank())
        return self._run(opts, parts, [_Call("gather", [_only("gather", inputs)], parts, root)])

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> C10dWork:
        root = _root(opts)
        lists = [inputs] if isinstance(outputs, torch.Tensor) else inputs
        parts = self._equal_parts("scatter", lists, root == self.rank())
        outputs = [_only("scatter", outputs)]
        return self._run(opts, outputs, [_Call("scatter", parts, outputs, root)])

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> C10dWork:
        call = _Call(
            "all_to_all", inputs, outputs, in_counts=_counts(inputs), out_counts=_counts(outputs)
        )
        return self._run(opts, outputs, [call])

    def all_to_all_single(
        self, output: Any, tensor: Any, output_splits: Any, input_splits: Any, opts: Any = None
    ) -> C10dWork:
        # Always the uneven form, since one rank may spell out the splits that another leaves out.
        in_counts = _split_counts(tensor, input_splits, self.size())
        out_counts = _split_counts(output, output_splits, self.size())
        return self._run(
            opts,
            [output],
            [_Call("all_to_all", [tensor], [output], 0, "sum", in_counts, out_counts)],
        )

    def send(self, tensors: Tensors, dst: int, tag: int) -> C10dWork:
        core, completer = self._parts()
        call = hold(core.send_as_gloo(_only("send", tensors), dst, tag, True))
        return C10dWork([call], tensors, completer, is_message=True)

    def recv(self, tensors: Tensors, src: int | None, tag: int) -> C10dWork:
        core, completer = self._parts()
        call = hold(core.recv_as_gloo(_only("recv", tensors), src, tag, True), is_receive=True)
        return C10dWork([call], tensors, completer, is_message=True)

    def recv_anysource(self, tensors: Tensors, tag: int) -> C10dWork:
        return self.recv(tensors, None, tag)


def create(options: Any) -> ProcessGroupShoal:
    """Called on the members of a new group."""
    name, timeout = f"torch:{options.group_id}", options.timeout.total_seconds()
    world = dist.group.WORLD
    if options.global_ranks_in_group and isinstance(world, ProcessGroupShoal):
        core = world._parts()[0].subgroup(options.global_ranks_in_group, name, timeout)
    else:
        place = options.group_rank, options.group_size, name, timeout
        key, bridge = _rendezvous.meet(options.store, *place)
        core = _core.join(key, *place, bridge)
    return ProcessGroupShoal(core, options.store)
