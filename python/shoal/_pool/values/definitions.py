"""Which of the program's functions, classes and variables a pool's workers already have."""

from __future__ import annotations

import ast
import dis
import functools
import gc
import sys
import threading
import tokenize
import types
from collections.abc import Iterable, Iterator
from typing import Any

CachedFunction: Any = type(functools.cache(int))


def main_namespace() -> dict[str, Any]:
    """The globals of the main module's functions. Under spawn, the module holds only a copy."""
    names = vars(sys.modules["__main__"])
    if names.get("__name__") == "__mp_main__":
        for value in names.values():
            if (
                type(value) is types.FunctionType
                and value.__globals__.get("__name__") == "__mp_main__"
            ):
                return value.__globals__
    return names


def _main_source() -> ast.Module:
    try:
        with tokenize.open(sys.modules["__main__"].__file__ or "") as file:
            return ast.parse(file.read())
    except (AttributeError, OSError, SyntaxError, ValueError):
        return ast.parse("")


def is_in_main_block(line: int) -> bool:
    guards = main_guards(_main_source())
    return any(each.lineno <= line <= (each.body[-1].end_lineno or 0) for each in guards)


def names_after_import() -> set[str]:
    """Those whose values workers get by importing the main module, which skips its main block."""
    names = set(main_namespace())
    tree = _main_source()
    guarded = (each for guard in main_guards(tree) for each in guard.body)
    rebound = (each.names for each in ast.walk(tree) if isinstance(each, ast.Global))
    return names.difference(*map(_bound_by, guarded), *rebound)


def names_in_frozen_app() -> set[str]:
    """Those that a frozen app has bound when it calls `freeze_support`, which starts its workers.

    It has no source, so this reads the code that the main thread is running.
    """
    frame: Any = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and (frame.f_code.co_name != "<module>" or frame.f_globals is not main_namespace()):
        frame = frame.f_back
    before: set[str] = set()
    after: set[str] = set()
    bound = before
    for each in dis.get_instructions(frame.f_code) if frame else ():
        if each.opname.startswith("LOAD") and each.argval in ("__main__", "freeze_support"):
            bound = after
        elif each.opname == "STORE_NAME":
            bound.add(each.argval)
    return before - after if bound is after else set()


class Definitions:
    """The main module as the workers know it, from the moment that their pool was made."""

    def __init__(self, same: Iterable[str], initializer: object = None) -> None:
        """Workers have today's values of the names in `same`."""
        self.namespace = main_namespace()
        functions = list(self._reached_from(function_in(initializer)))
        self._set_at_start, self._read_at_start = (
            set().union(*(_globals_of(each.__code__, operation) for each in functions))
            for operation in ("STORE_GLOBAL", "LOAD_GLOBAL")
        )
        self.only_here: set[str] | None = None
        """If other nodes have a copy of the module: the names that this lacks."""
        self._ids: dict[str, int] = {}
        self._kept: list[object] = []
        self.note_as_same(same)

    def note_as_same(self, names: Iterable[str]) -> None:
        for name in set(names) & self.namespace.keys():
            value = self.namespace.get(name)
            self._ids[name] = id(value)
            # Their ids must not pass to others. The program must be able to free the rest.
            if is_definition(value) or name in self._read_at_start:
                self._kept.append(value)

    def is_same(self, name: str) -> bool:
        return self._ids.get(name) == id(self.namespace.get(name))

    def is_initializers(self, name: str) -> bool:
        """Whether the initializer may have set this variable, or changed it in place."""
        return name in self._set_at_start or (name in self._read_at_start and self.is_same(name))

    def has(self, definition: Any) -> bool:
        """Whether workers find this definition under its name, with all that it calls."""
        first, *rest = getattr(definition, "__qualname__", definition.__name__).split(".")
        found = self.namespace.get(first)
        for name in rest:
            found = getattr(found, name, None)
        if found is not definition or not self.is_same(first):
            return False
        for function in self._reached_from(definition):
            for name in _globals_of(function.__code__, "LOAD_GLOBAL") - self._set_at_start:
                if is_definition(self.namespace.get(name)) and not self.is_same(name):
                    return False
        return True

    def named_by(self, definition: Any) -> set[str]:
        """The globals that a function or a class may read, by any way, and its own name."""
        names: set[str] = set()
        seen: dict[int, object] = {}
        waiting = [definition]
        while waiting:
            if id(each := waiting.pop()) in seen:
                continue
            seen[id(each)] = each
            if type(each) is types.FunctionType and each.__globals__ is self.namespace:
                read = _globals_of(each.__code__, "LOAD_GLOBAL")
                names |= read
                waiting += map(self.namespace.get, read)
            waiting += filter(gc.is_tracked, _parts_of(each))
        if is_definition(definition):
            names.add(definition.__qualname__.partition(".")[0])
        return names - self._set_at_start

    def _reached_from(self, start: object) -> Iterator[types.FunctionType]:
        """`start` and the main module's functions that it names, directly or not."""
        seen: set[object] = set()
        waiting = [start]
        while waiting:
            each: Any = waiting.pop()
            if type(each) is CachedFunction:
                each = each.__wrapped__
            if type(each) is not types.FunctionType or each in seen:
                continue
            seen.add(each)
            if each.__globals__ is self.namespace:
                yield each
                waiting += map(self.namespace.get, _globals_of(each.__code__, "LOAD_GLOBAL"))


def is_definition(value: Any) -> bool:
    kinds = (types.FunctionType, type, CachedFunction)
    return issubclass(type(value), kinds) and value.__module__ == "__main__"


def _parts_of(value: Any) -> Iterable[object]:
    """Short of modules, and of the classes and globals of any but the main one."""
    kind = type(value)
    if kind is types.FunctionType:
        return value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
    if issubclass(kind, type):
        return (*vars(value).values(), *value.__bases__) if is_definition(value) else ()
    return () if issubclass(kind, types.ModuleType | types.FrameType) else gc.get_referents(value)


def function_in(value: Any) -> object:
    while isinstance(value, functools.partial):
        value = value.func
    return getattr(value, "__func__", value)


@functools.lru_cache(1024)
def _globals_of(code: types.CodeType, operation: str) -> frozenset[str]:
    own = (each.argval for each in dis.get_instructions(code) if each.opname == operation)
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(own).union(*(_globals_of(each, operation) for each in inner))


def main_guards(node: ast.AST) -> Iterator[ast.If]:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If) and any(each in ast.unparse(child.test) for each in tests):
            yield child
        elif isinstance(child, ast.If | ast.Try | ast.With):
            yield from main_guards(child)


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
