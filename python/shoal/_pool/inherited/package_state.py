"""Repeats on another node the settings that the program has made in installed packages.

Their variables cannot simply be copied, since most are caches or belong to one process.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import re
import signal
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from shoal._pool.inherited import log_settings, places
from shoal._pool.inherited.places import CALL, Place, find_all
from shoal._pool.inherited.source import Effect, Kind
from shoal._pool.process import signals
from shoal._pool.values.definitions import CachedFunction, is_definition

Calls = Iterator[Callable[[], object]]

# Other parts of the pool take care of these, or they belong to one process.
_NOT_COPIED = re.compile(r"(os\.environ|sys\.(path|argv|modules|stdin|stdout|stderr))\b")
# Setters whose effect `_read_known` finds, and those that change no result.
_SETTLED = re.compile(
    r"""(sys\.set(recursionlimit|_int_max_str_digits) | socket | locale | decimal | warnings
    | logging | numpy\.set_printoptions | torch\.set_(default_dtype|grad_enabled)
    | pandas\.set_option | sklearn\.(set_config|config_context) | matplotlib | pylab | seaborn
    | (torch\.)?multiprocessing | joblib | shoal | atexit | faulthandler | gc | setproctitle)\b
    | .*(seed|[tT]hreads|verbosity|progress_bar)""",
    re.VERBOSE,
)
_GETTERS = re.compile("get_?(context|config|settings)")


class PackageState:
    def __init__(self, effects: Iterable[Effect], repeated: Iterable[Effect]) -> None:
        """Raises TypeError for a setting that cannot be read, unless it is among `repeated`."""
        self.calls = list(_read_known())
        self.assigned: list[Any] = []
        self._own = {"__main__", *places.own_modules()}
        self._repeated = {each.place for each in repeated}
        for each in effects:
            name = places.describe(each.place) if each.place else ""
            if name and not _NOT_COPIED.match(name) and _may_follow(each.place):
                for value in find_all([each.place]).values():  # Else that line has not run.
                    self._add(each, name, value)

    def _add(self, effect: Effect, name: str, value: Any) -> None:
        kind, place, line = effect
        names = [str(each) for each in place]
        is_copied = CALL not in place and any(
            ".".join(names[:end]) in self._own for end in range(1, len(place))
        )
        if kind is Kind.ASSIGNS:
            self.assigned.append(value)
            self.calls.append(partial(_assign, place, value))
        elif is_copied or isinstance(value, types.ModuleType):
            return
        elif type(value) in (dict, list, set):
            self.calls.append(partial(_refill, place, value))
        elif not _SETTLED.match(name) and place not in self._repeated:
            raise TypeError(f"what {line} sets through {name}. Call that in an initializer too")


def _may_follow(place: Place) -> bool:
    """Whether each call on the way only returns what is there already."""
    functions = [place[:end] for end, step in enumerate(place) if step == CALL]
    for each in functions:
        function: Any = find_all([each]).get(each)
        is_cached = type(function) is CachedFunction and function.cache_info().currsize > 0
        if not is_cached and not _GETTERS.fullmatch(str(each[-1])):
            return False
    return True


def _assign(place: Place, value: Any) -> None:
    owner, own = places.follow(place[:-1]), find_all([place]).get(place, _assign)
    is_equal = type(value) in places.PLAIN[:-2] and type(own) is type(value) and own == value
    if own is not value and not is_equal:
        places.put(owner, place[-1], value)


def _refill(place: Place, value: Any) -> None:
    if (own := places.follow(place)) is not value:
        own.clear()
        (own.extend if type(own) is list else own.update)(value)


def _read_known() -> Calls:
    yield partial(sys.setrecursionlimit, sys.getrecursionlimit())
    if hasattr(sys, "get_int_max_str_digits"):
        yield partial(sys.set_int_max_str_digits, sys.get_int_max_str_digits())
    with open("/proc/self/status") as status:  # `os.umask` can only read it by changing it.
        yield from (partial(os.umask, int(x.split()[1], 8)) for x in status if "Umask:" in x)
    with contextlib.suppress(Exception):
        yield partial(_set_filters, pickle.dumps(warnings.filters))
    yield from _read_handlers()
    yield from _read_registrations()
    for name, read in _READERS.items():
        if module := sys.modules.get(name):
            yield from read(module)


def _read_handlers() -> Calls:
    """Those that a forked worker keeps."""
    for number in signals.TIMERS:
        handler = signal.getsignal(number)
        home = sys.modules.get(getattr(handler, "__module__", ""))
        if is_definition(handler) or places.is_own(home):
            yield partial(signal.signal, number, handler)
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        yield partial(signal.signal, signal.SIGINT, signal.SIG_IGN)


def _read_registrations() -> Calls:
    """With the `functools.singledispatch` functions of the program's modules."""
    for module in places.own_modules().values():
        for each in list(vars(module).values()):
            if type(each) is types.FunctionType and vars(each).keys() >= {"registry", "dispatch"}:
                added = {
                    kind: it for kind, it in vars(each)["registry"].items() if kind is not object
                }
                yield partial(_register, each, added)


def _register(generic: Any, added: dict[type, Any]) -> None:
    for kind, function in added.items():
        generic.register(kind, function)


def _set_filters(pickled: bytes) -> None:
    filters = pickle.loads(pickled)
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]


def _read_pandas(pandas: Any) -> Calls:
    def walk(group: Any, prefix: str) -> Calls:
        for name in dir(group):
            if type(value := getattr(group, name)) is type(pandas.options):
                yield from walk(value, f"{prefix}{name}.")
            else:
                yield partial(_set_pandas_option, prefix + name, value)

    with warnings.catch_warnings():  # Of options that are deprecated.
        warnings.simplefilter("ignore")
        return iter(list(walk(pandas.options, "")))


def _set_pandas_option(name: str, value: Any) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _assign(("pandas", "options", *name.split(".")), value)


def _read_matplotlib(matplotlib: Any) -> Calls:
    # Asking for a backend that is not chosen yet would choose one.
    chosen = {
        key: value for key, value in dict.items(matplotlib.rcParams) if type(value) is not object
    }
    yield partial(_update_matplotlib, chosen)


def _update_matplotlib(chosen: dict[str, Any]) -> None:
    dict.update(importlib.import_module("matplotlib").rcParams, chosen)


_READERS: dict[str, Callable[[Any], Any]] = {
    "time": lambda time: [time.tzset],
    "locale": lambda it: [partial(it.setlocale, it.LC_ALL, it.setlocale(it.LC_ALL))],
    "csv": lambda csv: [partial(csv.field_size_limit, csv.field_size_limit())],
    "socket": lambda it: [partial(it.setdefaulttimeout, it.getdefaulttimeout())],
    "decimal": lambda it: [partial(it.setcontext, it.getcontext())],
    "logging": lambda _: [log_settings.read()],
    "numpy": lambda numpy: [
        partial(numpy.seterr, **numpy.geterr()),
        partial(numpy.set_printoptions, **numpy.get_printoptions()),
    ],
    "torch": lambda torch: [
        partial(torch.set_default_dtype, torch.get_default_dtype()),
        partial(torch.set_grad_enabled, torch.is_grad_enabled()),
    ],
    "mpmath": lambda mpmath: [partial(_assign, ("mpmath", "mp", "prec"), mpmath.mp.prec)],
    "sklearn": lambda it: [partial(it.set_config, **it.get_config())],
    "pandas": _read_pandas,
    "matplotlib": _read_matplotlib,
}
