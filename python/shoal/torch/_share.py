"""One copy of a model for all ranks of a node."""

from __future__ import annotations

import functools
import gc
import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import cloudpickle
import torch
from torch.nn.utils import parametrize
from torch.utils.hooks import RemovableHandle

from shoal import _core
from shoal._errors import Error
from shoal.torch._groups import check_group, find_group, node_of
from shoal.torch._shard.agreement import compare
from shoal.torch._shard.store import digest_of, lay_out

Module = TypeVar("Module")


def share(build: Callable[[], Module], group: Any = None) -> Module:
    """Collective. Calls `build` once per node, and returns its module on all ranks, in one copy.

    The parameters are frozen. A rank that writes to a tensor gets a copy of the pages that it has
    written, which no other rank sees.

    Args:
        build: Takes no arguments, and returns a module on the CPU.
        group: As for `DataParallel`.
    """
    if isinstance(build, torch.nn.Module) or not callable(build):
        raise TypeError(
            f"share: expected a function that builds a module, not {type(build).__name__}."
        )
    check_group("share", group)
    group = find_group(group)
    node = node_of(group)
    draws_alike = not compare(node, [digest_of(torch.get_rng_state())])
    try:
        outline, storages = _take_apart(build()) if node.rank == 0 else (b"", [])
    except Exception as error:
        group.all_gather_object(f"{type(error).__name__}: {error}")
        raise
    for rank, failure in enumerate(group.all_gather_object(None)):
        if failure is not None:
            raise Error(f"share: the module could not be built on rank {rank}. {failure}")

    if draws_alike:  # As they still would if each had built its own.
        torch.set_rng_state(node.broadcast(torch.get_rng_state()))
    sizes = [each.nbytes() for each in storages]
    outline, sizes, next_id = node.broadcast_object((outline, sizes, RemovableHandle.next_id))
    # Or a later hook could take the place of one that `build` has registered.
    RemovableHandle.next_id = max(RemovableHandle.next_id, next_id)
    offsets, end = lay_out(sizes)
    array = _core.NodeArray(node._core, end)
    places = [slice(at, at + size) for at, size in zip(offsets, sizes, strict=True)]
    if node.rank == 0:
        gc.collect()
        memory = array.bytes()
        while storages:  # One by one, so that the node never holds two whole copies.
            _storage_on(memory[places[len(storages) - 1]]).copy_(storages.pop())
        _core.release_free_memory()
    node.barrier()
    memory = _core.OwnView(array).bytes()
    module: Module = _Unpickler(outline, [_storage_on(memory[each]) for each in places]).load()
    return module


def _take_apart(module: Any) -> tuple[bytes, list[Any]]:
    """Its pickle, and the storages that this leaves out."""
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"share: build must return a Module, not {type(module).__name__}.")
    outline = io.BytesIO()
    pickler = _Pickler(outline)
    pickler.dump(module.requires_grad_(False))
    return outline.getvalue(), pickler.storages


def _storage_on(memory: Any) -> Any:
    if memory.size == 0:
        return torch.UntypedStorage(0)
    return torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.storages: list[Any] = []
        self._numbers: dict[int, int] = {}

    def persistent_id(self, value: Any) -> tuple[int, Any] | None:
        if isinstance(value, torch.TypedStorage):
            storage, dtype = value._untyped_storage, value.dtype
        elif isinstance(value, torch.UntypedStorage):
            storage, dtype = value, torch.uint8
        else:
            return None
        if storage.device.type != "cpu":
            raise ValueError(f"share: a tensor is on {storage.device}, but shoal works on the CPU.")
        if storage._cdata not in self._numbers:
            self._numbers[storage._cdata] = len(self.storages)
            self.storages.append(storage)
        return self._numbers[storage._cdata], dtype

    def reducer_override(self, value: Any) -> Any:
        # The ranks run one program, so even what its main module defines goes by name.
        if isinstance(value, type | types.FunctionType) and _has_name(value):
            return NotImplemented
        if isinstance(value, torch.nn.Module) and parametrize.is_parametrized(value):
            kind = parametrize.type_before_parametrizations(value)
            return _blank, (kind,), vars(value), None, None, _parametrize_again
        return super().reducer_override(value)


def _has_name(value: Any) -> bool:
    parts = value.__qualname__.split(".")
    module = sys.modules.get(value.__module__)
    return functools.reduce(lambda owner, name: getattr(owner, name, None), parts, module) is value


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _parametrize_again(module: Any, state: dict[str, Any]) -> None:
    """PyTorch refuses to pickle such a module, since its class is made at run time."""
    vars(module).update(state)
    parametrize._inject_new_class(module)
    for name in module.parametrizations:
        parametrize._inject_property(module, name)


class _Unpickler(pickle.Unpickler):
    def __init__(self, outline: bytes, storages: list[Any]) -> None:
        super().__init__(io.BytesIO(outline))
        self._storages = storages

    def persistent_load(self, name: tuple[int, Any]) -> Any:
        number, dtype = name
        return torch.TypedStorage(wrap_storage=self._storages[number], dtype=dtype, _internal=True)
