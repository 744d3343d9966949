"""Reads in the program's source what it does that no copy of its variables would show."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import os
import re
import sys
import tokenize
import traceback
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from shoal._pool.inherited.places import CALL, Key, Place, own_modules
from shoal._pool.values.definitions import function_in, main_guards

_SETTERS = re.compile(r"(set|use|enable|disable|register|patch)([_A-Z].*|.*limit)?|.*[cC]onfig.*")
_MUTATORS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "update"}
_WRITERS = re.compile(r"rmtree|unlink|write_(text|bytes)|to_(csv|parquet|pickle)|save(z|txt|fig)?")
_WRITING_MODES = re.compile(r"[wx][bt+]*")


class Kind(enum.Enum):
    ASSIGNS = enum.auto()
    MUTATES = enum.auto()
    CALLS_SETTER = enum.auto()
    WRITES_FILE = enum.auto()
    MAKES_MEETING_PLACE = enum.auto()


class Effect(NamedTuple):
    kind: Kind
    place: Place
    """Of what is assigned, of the container, or of the setter. Otherwise empty."""
    line: str


@dataclasses.dataclass(eq=False)
class _Scope:
    """A function, or the top level of a module."""

    names: set[str]
    effects: list[Effect] = dataclasses.field(default_factory=list)
    called: set[str] = dataclasses.field(default_factory=set)


class Source:
    """A call counts as one of all functions of that name. What a pool is given is not called."""

    def __init__(self) -> None:
        modules = own_modules()
        self._imported = [each for item in modules.items() for each in _scopes_of(*item)]
        self._all = [*_scopes_of("__main__", sys.modules["__main__"]), *self._imported]

    def effects_of_program(self) -> list[Effect]:
        """Those of the main module and of all that is running now, with all that they call."""
        running = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        return _reach(["__main__ as a whole", *map(_name_of, running)], self._all)

    def effects_of_imports(self) -> list[Effect]:
        return _reach(["a module as a whole"], self._imported)

    def effects_of(self, function: object) -> list[Effect]:
        code = getattr(function_in(function), "__code__", None)
        return _reach([_name_of(code)], self._all) if code else []


def _name_of(code: Any) -> str:
    return f"{code.co_filename}:{code.co_name}"


def _reach(waiting: list[str], scopes: list[_Scope]) -> list[Effect]:
    by_name: dict[str, list[_Scope]] = {}
    for scope in scopes:
        for name in scope.names:
            by_name.setdefault(name, []).append(scope)
    reached: dict[_Scope, None] = {}
    for name in waiting:
        for scope in by_name.pop(name, ()):
            reached[scope] = None
            waiting += sorted(scope.called)
    return [each for scope in reached for each in scope.effects]


def _scopes_of(name: str, module: Any) -> list[_Scope]:
    path = getattr(module, "__file__", None) or ""
    return _read(name, path) if os.path.isfile(path) and not path.endswith(".pyc") else []


@functools.cache
def _read(module: str, path: str) -> list[_Scope]:
    with tokenize.open(path) as file:
        tree = ast.parse(file.read())
    if module != "__main__":
        for guard in main_guards(tree):
            guard.body = []
    whole = "__main__ as a whole" if module == "__main__" else "a module as a whole"
    return list(_Reader(module, path, {}).read({whole}, tree.body, ""))


class _Reader:
    def __init__(self, module: str, path: str, bound: dict[str, Place]) -> None:
        self._module, self._path, self._bound = module, path, bound

    def read(self, names: set[str], body: Iterable[ast.AST], owner: str) -> Iterator[_Scope]:
        """`owner` is the class that `body` is in."""
        scope, functions = _Scope(names), []
        waiting = [(each, owner) for each in body][::-1]
        while waiting:
            node, owner = waiting.pop()
            self._bind(node)
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                functions.append((node, owner))
                continue
            scope.effects += self._effects_of(node)
            if isinstance(node, ast.Call):
                scope.called.add(self._callee(node.func, owner))
            owner = node.name if isinstance(node, ast.ClassDef) else owner
            waiting += [(each, owner) for each in ast.iter_child_nodes(node)][::-1]
        yield scope
        for each in functions:
            yield from self._read_function(*each)

    def _read_function(self, node: Any, owner: str) -> Iterator[_Scope]:
        names = {f"{self._path}:{node.name}", f"{owner}.{node.name}" if owner else node.name}
        if node.name == "__init__":
            names.add(owner)
        arguments = {each.arg: () for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        reader = _Reader(self._module, self._path, self._bound | arguments)
        return reader.read(names, node.body, owner)

    def _callee(self, node: ast.AST, owner: str) -> str:
        if place := self._place_of(node):
            return str(place[-1])
        match node:
            case ast.Name(name):
                return name
            case ast.Attribute(ast.Name(holder), name):
                return f"{owner if holder in ('self', 'cls') else holder}.{name}"
        return ""

    def _bind(self, node: ast.AST) -> None:
        match node:
            case ast.Import(names):
                for each in names:
                    place = tuple(each.name.split("."))
                    self._bound[each.asname or place[0]] = place if each.asname else place[:1]
            case ast.ImportFrom(str(module), [ast.alias("*")], 0):
                for name in list(getattr(sys.modules.get(module), "__dict__", ())):
                    self._bound[name] = (*module.split("."), name)
            case ast.ImportFrom(str(module), names, 0):
                for each in names:
                    self._bound[each.asname or each.name] = (*module.split("."), each.name)
            case ast.FunctionDef(name, col_offset=0):
                self._bound[name] = (self._module, name)
            case ast.Assign([ast.Name(name)], value):
                self._bound[name] = self._place_of(value)

    def _place_of(self, node: ast.AST) -> Place:
        """Empty unless a module leads to it."""
        match node:
            case ast.Name(name):
                return self._bound.get(name, ())
            case ast.Attribute(owner, name):
                return (place := self._place_of(owner)) and (*place, name)
            case ast.Subscript(owner, ast.Constant(key)):
                return (place := self._place_of(owner)) and (*place, Key(key))
            case ast.Call(function, [], []):
                return (place := self._place_of(function)) and (*place, CALL)
        return ()

    def _effects_of(self, node: Any) -> list[Effect]:
        if isinstance(node, ast.withitem):
            node = ast.copy_location(ast.Expr(node.context_expr), node.context_expr)
        kind, place = self._change_by(node)
        if len(place) < 2:
            kind, place = _kind_of_call(node) if isinstance(node, ast.Call) else None, ()
        return (
            [Effect(kind, place, f"{os.path.basename(self._path)}:{node.lineno}")] if kind else []
        )

    def _change_by(self, node: ast.AST) -> tuple[Kind | None, Place]:
        match node:
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(_, ast.Constant(), ast.Store()):
                return Kind.ASSIGNS, self._place_of(node)
            case ast.Call(ast.Name("setattr"), [owner, ast.Constant(name), _]):
                return Kind.ASSIGNS, (*self._place_of(owner), name)
            case ast.Subscript(owner, _, ast.Store() | ast.Del()):
                return Kind.MUTATES, self._place_of(owner)
            case ast.Expr(ast.Call(function)) if place := self._place_of(function):
                if place[-1] in _MUTATORS:
                    return Kind.MUTATES, place[:-1]
                if _SETTERS.fullmatch(str(place[-1])):
                    return Kind.CALLS_SETTER, place
        return None, ()


def _kind_of_call(call: ast.Call) -> Kind | None:
    name = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
    if name in ("Manager", "Pipe"):
        return Kind.MAKES_MEETING_PLACE
    if _WRITERS.fullmatch(name) or (name == "remove" and ast.unparse(call.func) == "os.remove"):
        return Kind.WRITES_FILE
    modes = [each.value for each in call.keywords if each.arg in ("mode", "filemode")]
    if name in ("open", "File", "FileHandler", "ZipFile") and "devnull" not in ast.unparse(call):
        modes += call.args[:2]
    texts = (str(each.value) for each in modes if isinstance(each, ast.Constant))
    return Kind.WRITES_FILE if any(map(_WRITING_MODES.fullmatch, texts)) else None
