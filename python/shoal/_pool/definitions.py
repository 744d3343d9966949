"""Which of the program's functions, classes and variables a pool's workers already have."""

from __future__ import annotations

import ast
import dis
import functools
import sys
import tokenize
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

_MISSING = object()


def main_namespace() -> dict[str, Any]:
    """The globals of the main module's functions. Under spawn, the module holds only a copy."""
    names = vars(sys.modules["__main__"])
    if names.get("__name__") == "__mp_main__":
        for value in names.values():
            if type(value) is types.FunctionType and value.__module__ == "__mp_main__":
                return value.__globals__
    return names


class Definitions:
    """The main module as the workers know it, from the moment that their pool was made."""

    def __init__(self, same: set[str], present: set[str], initializer: object = None) -> None:
        """Workers have the names in `present`, and for those in `same` today's values."""
        self.namespace = main_namespace()
        self._present = present
        self._same: dict[str, Callable[[], object]] = {}
        self.note_as_same(same & self.namespace.keys())
        self._initialized = {
            name
            for function in self._reached_from(_function_in(initializer))
            for name in _globals_of(function.__code__, "STORE_GLOBAL")
        }

    @classmethod
    def after_fork(cls, initializer: object = None) -> Definitions:
        names = set(main_namespace())
        return cls(names, names, initializer)

    @classmethod
    def after_import(cls, initializer: object) -> Definitions:
        """For workers that import the main module, and so skip its `if __name__ == ...` block."""
        try:
            with tokenize.open(sys.modules["__main__"].__file__ or "") as file:
                tree = ast.parse(file.read())
        except (AttributeError, OSError, SyntaxError, ValueError):
            return cls.after_fork(initializer)
        guards = [each for each in tree.body if _is_main_guard(each)]
        guarded = {name for guard in guards for each in guard.body for name in _bound_by(each)}
        shown = {name for each in tree.body if each not in guards for name in _bound_by(each)}
        rebound = {n for each in ast.walk(tree) if isinstance(each, ast.Global) for n in each.names}
        present = (set(main_namespace()) - (guarded - shown)) | rebound
        return cls(present - guarded - rebound, present, initializer)

    def note_as_same(self, names: set[str]) -> None:
        self._present |= names
        for name in names:
            self._same[name] = _reference_to(self.namespace.get(name))

    def is_same(self, name: str) -> bool:
        known = self._same.get(name)
        return known is not None and known() is self.namespace.get(name, _MISSING)

    def is_workers_own(self, name: str) -> bool:
        """Whether a function that is sent by value should read the worker's variable."""
        return name in self._initialized or self.is_same(name)

    def has(self, definition: Any) -> bool:
        """Whether workers find this function or class under its name, with all that it calls."""
        first, *rest = definition.__qualname__.split(".")
        found = self.namespace.get(first)
        for name in rest:
            found = getattr(found, name, None)
        return (
            found is definition
            and self.is_same(first)
            and all(
                self._serves(name)
                for function in self._reached_from(definition)
                for name in _globals_of(function.__code__, "LOAD_GLOBAL")
            )
        )

    def _serves(self, name: str) -> bool:
        value = self.namespace.get(name, _MISSING)
        if value is _MISSING or self.is_workers_own(name):
            return True
        return name in self._present and not isinstance(value, types.FunctionType | type)

    def _reached_from(self, start: object) -> Iterator[types.FunctionType]:
        """`start` and the main module's functions that it names, directly or not."""
        seen: set[object] = set()
        waiting = [start]
        while waiting:
            each = waiting.pop()
            if type(each) is not types.FunctionType or each in seen:
                continue
            seen.add(each)
            if each.__globals__ is self.namespace:
                yield each
                waiting += map(self.namespace.get, _globals_of(each.__code__, "LOAD_GLOBAL"))


def _reference_to(value: object) -> Callable[[], object]:
    try:
        weak = weakref.ref(value)
    except TypeError:
        return lambda: value
    return lambda: weak if (alive := weak()) is None else alive


def _function_in(value: Any) -> object:
    while isinstance(value, functools.partial):
        value = value.func
    return getattr(value, "__func__", value)


@functools.lru_cache(1024)
def _globals_of(code: types.CodeType, operation: str) -> frozenset[str]:
    own = (each.argval for each in dis.get_instructions(code) if each.opname == operation)
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(own).union(*(_globals_of(each, operation) for each in inner))


def _is_main_guard(node: ast.AST) -> Any:
    return isinstance(node, ast.If) and "__name__ == '__main__'" in ast.unparse(node.test)


def _bound_by(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds in its own scope."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _bound_by(child)
