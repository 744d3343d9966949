"""Pickles for a pool: by reference what the other side has, by value the rest, and large buffers
out of band."""

from __future__ import annotations

import collections
import copyreg
import functools
import importlib
import io
import marshal
import pickle
import sys
import types
import uuid
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, ClassVar

import cloudpickle

from shoal import _core
from shoal._pool.interrupts import ignoring_errors, is_interruption
from shoal._pool.values import by_value, tensor_writes
from shoal._pool.values.definitions import Definitions, is_definition, main_namespace

# multiprocessing's reducers are for connections, sockets and the like, apart from these.
_HANDLE_REDUCERS: dict[type, Callable[[Any], Any]] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
_NOT_HANDLES = (
    types.MethodType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    functools.partial,
)
_SMALL_PICKLE_BYTES = 4096

# Classes that were sent by value go back to their sender by a token.
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()

initialized_names: set[str] = set()
"""In a worker, those of the main module that its initializer has bound."""


def loads(data: memoryview, buffers: list[Any]) -> Any:
    return pickle.loads(data, buffers=buffers)


def _reduce_text_file(file: io.TextIOWrapper) -> tuple[Any, ...]:
    """cloudpickle would send a StringIO with the contents, and writes to that would be lost."""
    for name in ("stdout", "stderr", "__stdout__", "__stderr__"):
        if file is getattr(sys, name):
            return getattr, (sys, name)
    raise TypeError("cannot pickle '_io.TextIOWrapper' object: pass the file's path instead")


def _reduce_memoryview(view: memoryview) -> tuple[Any, ...]:
    """As in cloudpickle, it arrives as bytes, but only if those hold the same values."""
    if view.format != "B" or view.ndim != 1:
        raise TypeError("cannot pickle a memoryview that is not of plain bytes: pass an array")
    return bytes, (view.tobytes(),)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """For one thread at a time. This one is for what a parent sends."""

    dispatch_table: ClassVar[Any] = collections.ChainMap(
        {
            **cloudpickle.Pickler._dispatch_table,
            **by_value.REPLACED_REDUCERS,
            io.TextIOWrapper: _reduce_text_file,
            memoryview: _reduce_memoryview,
        },
        copyreg.dispatch_table,
    )
    watches_tensors = True
    """Whether it is an error if a task changes a tensor from this pickler, and returns None."""
    keep_here: Callable[[str], None] | None = None
    """In a pool of several nodes: is told of each thing that cannot leave this one."""
    shared_arrays_stay: str | None = None
    """If they are among those things, what to call one."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._file = io.BytesIO()
        self._has_grown = False
        self._namespaces: dict[str, Reduced] = {}
        self._inherited: dict[str, Any] = {}  # Globals being sent that the workers also have.
        self._withheld: set[str] = set()
        self._out_of_band = _OutOfBand()
        self.sent_classes: set[type] = set()
        """Those that went by value. Results may refer to them."""
        self.sent_handle = False
        """Whether something was pickled that only one process may unpickle."""
        super().__init__(self._file, 5, self._out_of_band.is_in_band)

    def dumps(self, value: object) -> tuple[bytes, list[memoryview]]:
        self._inherited.clear()
        try:
            return self._dump_once(value)
        except Exception as error:
            if is_interruption(error):
                raise
            # A lock or a connection, say, that the workers have of their own.
            inherited, self._inherited = self._inherited, {}
            refused = {name for name, held in inherited.items() if not self._can_dump(held)}
            if not refused:
                raise
        self._withheld |= refused
        return self.dumps(value)

    def _dump_once(self, value: object) -> tuple[bytes, list[memoryview]]:
        try:
            self.dump(value)
            return self._file.getvalue(), self._out_of_band.buffers
        finally:
            self._has_grown |= self._file.tell() > _SMALL_PICKLE_BYTES
            self._file.seek(0)
            self._file.truncate()
            self._out_of_band.reset()
            self.clear_memo()

    def _can_dump(self, value: object) -> bool:
        with ignoring_errors():
            self._dump_once(value)
            return True
        return False

    def is_as_new(self) -> bool:
        """Whether it has sent nothing by value, and its memo is still quick to clear."""
        notes = (self.globals_ref, self.sent_classes, self._namespaces, self._withheld)
        return not any(notes) and not self._has_grown

    def reduce(self, value: Any) -> tuple[Any, bool]:
        """What pickle would go by, and whether that holds a handle."""
        self.sent_handle = False
        reduced = self.reducer_override(value)
        self._out_of_band.reset()
        if reduced is not NotImplemented:
            return reduced, self.sent_handle
        if isinstance(value, type | types.FunctionType):
            return value.__qualname__, False
        reducer = self.dispatch_table.get(type(value))
        return reducer(value) if reducer else value.__reduce_ex__(5), False

    def pickle_alone(self, value: object) -> bytes | None:
        """A pickle that any process may load at any time, if the value has one."""
        self.sent_handle = False
        data, buffers = self.dumps(value)
        return None if buffers or self.sent_handle else data

    def may_override(self, kind: type) -> bool:
        """Whether `reducer_override` does anything for instances of this class."""
        numpy = sys.modules.get("numpy")
        return (
            kind in (types.FunctionType, types.CodeType)
            or issubclass(kind, (type, numpy.ndarray) if numpy else type)
            or kind in _HANDLE_REDUCERS
            or kind in by_value.REDUCERS
            or (self.keep_here is not None and (_is_proxy(kind) or _is_named_memory(kind)))
        )

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if self.keep_here is not None:
            self._check_can_leave(value, self.keep_here)
        if kind is types.FunctionType:
            return self._reduce_function(value)
        if kind is types.CodeType:  # cloudpickle would drop the file's name from tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        if issubclass(kind, type):
            return self._reduce_class(value)
        if kind in by_value.REDUCERS and not self._is_found_by_name(value):
            return by_value.REDUCERS[kind](value)
        if kind in _HANDLE_REDUCERS and kind not in _NOT_HANDLES:
            return self._reduce_handle(value)
        numpy = sys.modules.get("numpy")
        if numpy and issubclass(kind, numpy.ndarray) and _pickles_as(kind, numpy.ndarray):
            return self._reduce_array(value)
        return NotImplemented

    def _check_can_leave(self, value: Any, keep_here: Callable[[str], None]) -> None:
        kind, lacking = type(value), self._definitions.only_here
        if lacking and (kind is types.FunctionType or is_definition(value)):
            if names := self._definitions.named_by(value) & lacking:
                keep_here(f"the global {min(names)!r}, which cannot be copied")
        elif _is_proxy(kind) and not isinstance(value._token.address, tuple):
            keep_here("a manager that has no network address")
        elif _is_named_memory(kind):
            keep_here(f"a {kind.__name__}")
        elif kind in _HANDLE_REDUCERS and kind not in _NOT_HANDLES:
            is_tensor = kind.__module__.startswith("torch")
            if not is_tensor or _is_shared(value) or _is_on_shared_array(value):
                keep_here("a tensor in shared memory" if is_tensor else f"a {kind.__name__}")

    def _is_found_by_name(self, definition: Any) -> bool:
        if not hasattr(definition, "__name__"):
            return False
        if definition.__module__ == "__main__":
            return self._definitions.has(definition)
        with ignoring_errors():
            return bool(pickle.dumps(definition))
        return False

    def _reduce_array(self, array: Any) -> Any:
        if reduced := _arrays().reduce_shared(array):
            if self.keep_here is not None and self.shared_arrays_stay is not None:
                self.keep_here(self.shared_arrays_stay)
            self._out_of_band.add(reduced[1][0], reduced[1][0].raw())
            return reduced
        return _arrays().reduce_private(array)

    def _reduce_handle(self, value: Any) -> Any:
        kind = type(value)
        # PyTorch's reducers would move every tensor into a shared file.
        if kind.__module__.startswith("torch") and not _is_shared(value):
            torch = sys.modules["torch"]
            if kind not in (torch.Tensor, torch.nn.Parameter):
                return NotImplemented
            return _tensors().reduce(value, is_watched=self.watches_tensors)
        self.sent_handle = True
        return _HANDLE_REDUCERS[kind](value)

    def _reduce_function(self, function: types.FunctionType) -> Any:
        is_in_main = function.__globals__ is self._definitions.namespace
        if function.__module__ == "__main__" and self._definitions.has(function):
            return NotImplemented
        try:
            reduced = self._reduce_definition(function)
        except Exception:
            if sys.version_info < (3, 14):  # From then on, reading annotations runs them.
                raise
            reduced = self._dynamic_function_reduce(by_value.with_plain_annotations(function))
        if reduced is NotImplemented or not (is_in_main or self._has_module_of(function)):
            return reduced
        # A copy of the globals would miss what an initializer has set.
        make, (code, _, *arguments), (attributes, slots), *rest = reduced
        sent = self._globals_to_send(slots["__globals__"]) if is_in_main else {}
        sent = {name: _on_own_stream(value) for name, value in sent.items()}
        slots["__globals__"] = Reduced(_received_globals, Reduced(_count_watched), sent)
        namespace = self._namespace("__main__" if is_in_main else function.__globals__["__name__"])
        return make, (code, namespace, *arguments), (attributes, slots), *rest

    def _reduce_definition(self, definition: Any) -> Any:
        # Unlike pickle, cloudpickle does not import a definition's module to look for it there.
        if definition.__module__ not in sys.modules:
            with ignoring_errors():
                importlib.import_module(definition.__module__)
        return super().reducer_override(definition)

    def _has_module_of(self, function: types.FunctionType) -> bool:
        name = function.__globals__.get("__name__", "")
        module = sys.modules.get(name)
        if getattr(module, "__spec__", None) is None or vars(module) is not function.__globals__:
            return False
        registered = cloudpickle.list_registry_pickle_by_value()
        return not any(f"{name}.".startswith(f"{each}.") for each in registered)

    def _globals_to_send(self, used: dict[str, Any]) -> dict[str, Any]:
        known = self._definitions
        sent = {
            name: value
            for name, value in used.items()
            if not known.is_initializers(name)
            and name not in self._withheld
            and not (known.is_same(name) and writes_to_file(value))
        }
        if self.keep_here is not None and known.only_here is not None:
            for name in used.keys() - sent.keys():
                if not known.is_initializers(name):
                    self.keep_here(f"the global {name!r}, which cannot be copied")
        for name, value in sent.items():
            if known.is_same(name) and type(value) is not types.FunctionType:
                self._inherited[name] = value
        return sent

    def _namespace(self, module: str) -> Reduced:
        """Functions in one pickle share it. What is sent to the main module stays in a copy."""
        return self._namespaces.setdefault(
            module, Reduced(_globals_of_module, module, module == "__main__")
        )

    def _reduce_class(self, kind: type) -> Any:
        if kind.__module__ == "__main__" and self._definitions.has(kind):
            return NotImplemented
        reduced = self._reduce_definition(kind)
        if reduced is NotImplemented or len(reduced) == 2:
            return reduced
        if sys.version_info >= (3, 14):  # cloudpickle leaves out what would make them.
            attributes = reduced[2][0]
            attributes.pop("__annotations_cache__", None)
            attributes["__annotations__"] = by_value.annotations_of(kind)
        return self._with_token(kind, reduced)

    def _with_token(self, kind: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        self.sent_classes.add(kind)
        token = _tokens.get(kind) or uuid.uuid4().hex
        _note_class(token, lambda: kind, ())
        return _note_class, (token, *reduced[:2]), *reduced[2:]


class InitializerPickler(Pickler):
    """What an initializer is sent with goes into the workers' main module itself."""

    watches_tensors = False

    def __init__(self, definitions: Definitions) -> None:
        super().__init__(definitions)
        self._namespaces["__main__"] = Reduced(_globals_of_module, "__main__", False)
        self.sent_names: set[str] = set()

    def _globals_to_send(self, used: dict[str, Any]) -> dict[str, Any]:
        sent = {name: value for name, value in used.items() if not self._definitions.is_same(name)}
        self.sent_names |= sent.keys()
        return sent


class ResultPickler(Pickler):
    """For what a worker sends."""

    watches_tensors = False

    def __init__(self) -> None:
        super().__init__(Definitions(main_namespace()))

    def _reduce_array(self, array: Any) -> Any:
        return _arrays().reduce_private(array)

    def _reduce_class(self, kind: type) -> Any:
        if kind in _tokens:
            return _class_with, (_tokens[kind],)
        return super()._reduce_class(kind)

    def _with_token(self, kind: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        return reduced  # The parent may have dropped this class by the next result.


class _OutOfBand:
    """Apart from the pickler, which would otherwise be in a cycle with its own callback."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.buffers: list[Any] = []
        self._added: dict[pickle.PickleBuffer, object] = {}

    def add(self, buffer: pickle.PickleBuffer, sent: memoryview | _core.StoredBuffer) -> None:
        """However small `buffer` is, `sent` then goes out of band in its place."""
        self._added[buffer] = sent

    def is_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer in self._added:
            self.buffers.append(self._added[buffer])
        elif len(raw := buffer.raw()) >= _core.large_bytes:
            self.buffers.append(raw)
        else:
            return True
        return False


class Reduced:
    """Is unpickled as what `function` returns."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _globals_of_module(name: str, is_copy: bool) -> dict[str, Any]:
    names = main_namespace() if name == "__main__" else vars(importlib.import_module(name))
    return dict(names) if is_copy else names


def _on_own_stream(value: Any) -> Any:
    """A copy of `random.random` has a copy of its generator, so all workers would draw alike."""
    if type(value) in (types.MethodType, types.BuiltinMethodType):
        name = getattr(value, "__name__", "")
        for module in map(sys.modules.get, ("random", "numpy.random")):
            if getattr(module, name, None) is value:
                return Reduced(getattr, module, name)
    return value


def _count_watched() -> int:
    return len(tensor_writes.watched)


def _received_globals(watched_before: int, sent: dict[str, Any]) -> dict[str, Any]:
    del tensor_writes.watched[watched_before:]  # multiprocessing does not share a global either.
    return {name: value for name, value in sent.items() if name not in initialized_names}


def _note_class(token: str, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    kind = _classes[token] = make(*arguments)
    _tokens[kind] = token
    return kind


def _class_with(token: str) -> type:
    return _classes[token]


def _pickles_as(kind: Any, base: Any) -> bool:
    is_alike = kind.__reduce__ is base.__reduce__ and kind.__reduce_ex__ is base.__reduce_ex__
    return is_alike and kind not in copyreg.dispatch_table


def _is_shared(value: Any) -> bool:
    try:
        return bool(getattr(value, "_untyped_storage", value).is_shared())
    except (AttributeError, NotImplementedError, RuntimeError):  # It has no storage.
        return False


def _is_on_shared_array(value: Any) -> bool:
    """PyTorch has no read-only tensors, so on another node a write to it could not raise."""
    with ignoring_errors():
        return _core.shared_bytes_at(value.data_ptr()) is not None
    return False


def _is_proxy(kind: type) -> bool:
    managers = sys.modules.get("multiprocessing.managers")
    return managers is not None and issubclass(kind, managers.BaseProxy)


def _is_named_memory(kind: type) -> bool:
    return kind.__module__ == "multiprocessing.shared_memory"


def writes_to_file(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and issubclass(type(value), numpy.memmap) and value.mode in ("r+", "w+"))


@functools.cache
def _tensors() -> Any:
    return importlib.import_module("shoal._pool.values.tensors")


@functools.cache
def _arrays() -> Any:
    """A program without arrays does not import NumPy."""
    return importlib.import_module("shoal._pool.values.arrays")
