"""Gives workers on other nodes what the program has changed in its modules, as a fork would.

They import those afresh. A value of theirs that equals the program's stays, and keeps its identity.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import pickle
import sys
import sysconfig
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from shoal._errors import Error


class Place(NamedTuple):
    module: str
    owner: str
    """A class of the module, or nothing for the module itself."""
    name: str

    def __str__(self) -> str:
        return ".".join(filter(None, self))


class Withheld(NamedTuple):
    """Stands for a value that cannot be copied."""

    kind: str


def variables() -> Iterator[tuple[Place, Any]]:
    """Those of the program's own modules, and of their classes. Installed packages are left out."""
    for module, holder in list(sys.modules.items()):
        if module.endswith("main__") or not _is_own(holder):
            continue
        for name, value in _plain(vars(holder)):
            yield Place(module, "", name), value
            if isinstance(value, type) and value.__module__ == module:
                for attribute, held in _plain(vars(value)):
                    if _is_data(attribute, held):
                        yield Place(module, name, attribute), held


@functools.cache
def _library_folders() -> tuple[str, ...]:
    own = os.path.dirname(sys.modules["shoal"].__file__ or "")
    return tuple(os.path.join(each, "") for each in (sysconfig.get_path("stdlib"), own))


def _is_own(module: object) -> bool:
    path = str(vars(module).get("__file__")) if type(module) is types.ModuleType else ""
    is_installed = path.startswith(_library_folders()) or "-packages/" in path
    return path.endswith(".py") and not is_installed


def _plain(names: Any) -> list[tuple[str, Any]]:
    return [
        (name, value)
        for name, value in list(names.items())
        if not name.endswith("__") and not issubclass(type(value), types.ModuleType)
    ]


def _is_data(name: str, value: Any) -> bool:
    """Of a class: no method, and nothing that a metaclass keeps there."""
    is_internal = name.startswith("_") and (
        name.endswith("_") or type(value).__module__ != "builtins"
    )
    return not is_internal and not hasattr(type(value), "__get__")


def find_marker(value: Any) -> Place | None:
    """Where an object without contents, which only `is` can tell from others, was imported from."""
    if type(value) is not object and (callable(value) or getattr(value, "__dict__", None) != {}):
        return None
    for module, holder in list(sys.modules.items()):
        if type(holder) is types.ModuleType and not module.endswith("main__"):
            for name, held in list(vars(holder).items()):
                if held is value:
                    return Place(module, "", name)
    return None


def look_up(place: Place) -> Any:
    return getattr(_owner_of(place), place.name)


def _owner_of(place: Place) -> Any:
    module = importlib.import_module(place.module)
    return getattr(module, place.owner) if place.owner else module


def restore(values: dict[Place, Any]) -> None:
    for place, sent in values.items():
        try:
            owner = _owner_of(place)
        except (ImportError, AttributeError):  # Then no item can use it by that name either.
            continue
        own = vars(owner).get(place.name, Withheld)
        if type(sent) is Withheld:
            _check_likeness(place, own, sent)
        elif not _are_equal(own, sent) and not _is_made_equal(own, sent):
            setattr(owner, place.name, sent)


def _check_likeness(place: Place, own: Any, sent: Withheld) -> None:
    """A lock or a connection that the import has made serves as well as the program's."""
    if own is not Withheld and type(own).__qualname__ != sent.kind:
        raise Error(
            f"{place} was set to a {sent.kind}, which cannot be copied to "
            "the pool's other nodes. Set it in an initializer."
        )


def _are_equal(own: Any, sent: Any) -> bool:
    if own is sent:
        return True
    # Shared memory would look equal to a private copy.
    if type(own) is not type(sent) or getattr(sent, "base", None) is not None:
        return False
    if isinstance(own, type):
        return (own.__module__, own.__qualname__) == (sent.__module__, sent.__qualname__)
    try:
        return pickle.dumps(own, 5) == pickle.dumps(sent, 5)
    except Exception:
        return False


def _is_made_equal(own: Any, sent: Any) -> bool:
    """In place, since default arguments and closures may hold it too."""
    if type(own) is not type(sent) or callable(own):
        return False
    if type(own) is list:
        own[:] = sent
    elif type(own) in (dict, set):
        own.clear()
        own.update(sent)
    elif hasattr(own, "__dict__") and _is_record(type(own)):
        vars(own).update(vars(sent))
        return _are_equal(own, sent)
    else:
        return False
    return True


def _is_record(kind: type) -> bool:
    """A library's object may have parts that others refer to, so it is replaced as a whole."""
    return kind.__module__ in ("argparse", "types") or _is_own(sys.modules.get(kind.__module__))


def settings() -> list[Callable[[], object]]:
    """Calls that repeat those of the libraries' settings which change results."""
    calls: list[Callable[[], object]] = [
        functools.partial(sys.setrecursionlimit, sys.getrecursionlimit())
    ]
    with contextlib.suppress(Exception):
        calls.append(functools.partial(_set_filters, pickle.dumps(warnings.filters)))
    if decimal := sys.modules.get("decimal"):
        calls.append(functools.partial(decimal.setcontext, decimal.getcontext()))
    if numpy := sys.modules.get("numpy"):
        calls.append(functools.partial(numpy.seterr, **numpy.geterr()))
    if torch := sys.modules.get("torch"):
        calls.append(functools.partial(torch.set_default_dtype, torch.get_default_dtype()))
        calls.append(functools.partial(torch.set_grad_enabled, torch.is_grad_enabled()))
    return calls


def _set_filters(pickled: bytes) -> None:
    filters = pickle.loads(pickled)
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]
