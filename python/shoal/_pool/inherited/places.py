"""Names an object by the way to it from a module, so that another node can find its own."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from shoal._errors import Error


class Key(NamedTuple):
    value: Any


CALL = ()
Place = tuple[Any, ...]
"""A module's name, and then steps. Each is an attribute's name, a `Key`, or `CALL`."""
NOT_THERE = (AttributeError, ImportError, LookupError, TypeError)
# These have no identity to keep.
PLAIN = (type(None), bool, int, float, complex, str, bytes, tuple, frozenset)


def describe(place: Place) -> str:
    steps = (
        f"[{each.value!r}]" if isinstance(each, Key) else f".{each}" if each else "()"
        for each in place[1:]
    )
    return str(place[0]) + "".join(steps)


def follow(place: Place, load: Callable[[str], Any] = importlib.import_module) -> Any:
    found = load(place[0])
    for step in place[1:]:
        if isinstance(step, Key):
            found = found[step.value]
        elif step == CALL:
            found = found()
        elif isinstance(found, type) and step in vars(found):
            found = vars(found)[step]
        elif isinstance(found, types.ModuleType) and not hasattr(found, step):
            found = load(f"{found.__name__}.{step}")
        else:
            found = getattr(found, step)
    return found


def find_all(wanted: Iterable[Place]) -> dict[Place, Any]:
    """Those that are there. It imports nothing."""
    found = {}
    for place in wanted:
        with contextlib.suppress(*NOT_THERE):
            found[place] = follow(place, sys.modules.__getitem__)
    return found


def put(owner: Any, step: Any, value: Any) -> None:
    if isinstance(step, Key):
        owner[step.value] = value
    else:
        setattr(owner, step, value)


def likeness(value: Any) -> str:
    """What two nodes' objects must have in common, for one to stand for the other."""
    kind = type(value)
    if kind is types.FunctionType:
        code = value.__code__
        return f"function from {os.path.basename(code.co_filename)}:{code.co_firstlineno}"
    return f"class {value.__qualname__}" if issubclass(kind, type) else kind.__qualname__


def look_up(place: Place, expected: str) -> Any:
    try:
        found = follow(place)
    except NOT_THERE:
        found = None
    if likeness(found) != expected:
        raise Error(
            f"{describe(place)} is a {expected}, which cannot be copied to the pool's other "
            f"nodes. There, an import makes it a {likeness(found)}. Set it in an initializer."
        )
    return found


@functools.cache
def _library_folders() -> tuple[str, ...]:
    own = os.path.dirname(sys.modules["shoal"].__file__ or "")
    return tuple(os.path.join(each, "") for each in (sysconfig.get_path("stdlib"), own))


def is_own(module: object) -> bool:
    """Whether it is one of the program's files, and not of an installed package."""
    path = str(vars(module).get("__file__")) if type(module) is types.ModuleType else ""
    is_installed = path.startswith(_library_folders()) or "-packages/" in path
    return path.endswith(".py") and not is_installed


def own_modules() -> dict[str, types.ModuleType]:
    """Apart from the main one."""
    listed = list(sys.modules.items())
    return {name: each for name, each in listed if is_own(each) and not name.endswith("main__")}


def in_packages(named: set[int]) -> dict[int, Place]:
    """The installed modules' globals whose copies would not do, by their ids.

    A copy of `random.random` has a generator of its own, and only `is` can tell one marker from
    another. Any other object counts only if it is public and its id is in `named`, since the
    program may have come by an equal one in another way.
    """
    found: dict[int, Place] = {}
    for module, holder in list(sys.modules.items()):
        is_importable = type(holder) is types.ModuleType and (
            getattr(vars(holder).get("__spec__"), "name", None) == module
        )
        if not is_importable or module in ("sys", "builtins") or is_own(holder):
            continue
        for name, value in list(vars(holder).items()):
            kind = type(value)
            if kind in PLAIN or name.endswith("__") or issubclass(kind, types.ModuleType):
                continue
            if _is_marker(value) or (name[:1] != "_" and (id(value) in named or _acts(value))):
                found.setdefault(id(value), (module, name))
    return found


def _is_marker(value: Any) -> bool:
    kind: Any = type(value)
    is_bare = kind.__base__ is object and kind.__getattribute__ is object.__getattribute__
    return kind is object or (is_bare and kind.__dictoffset__ != 0 and not vars(value))


def _acts(value: Any) -> bool:
    if type(value) is types.BuiltinMethodType:
        return not isinstance(value.__self__, types.ModuleType | None)
    return callable(value)
