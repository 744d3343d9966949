"""What is known of Python's and NumPy's own functions and types, without a look at their code."""

from __future__ import annotations

import argparse
import collections
import enum
import functools
import math
import sys
import types
from typing import Any

import numpy as np

from shoal._tiles.bytecode import Facts, words

ATOMS = {
    *(bool, int, float, complex, str, bytes, range, slice, type(None), type(...)),
    *(np.dtype(code).type for code in "?bBhHiIlLqQefdgFDG"),
}
CONTAINERS: tuple[Any, ...] = (tuple, list, dict, set, frozenset, collections.deque)
HOLDERS = (types.SimpleNamespace, argparse.Namespace)
METHODS = (types.MethodType, types.BuiltinMethodType)
COMPILED_FUNCTIONS = {types.BuiltinFunctionType, np.ufunc, type(np.concatenate)}
WRAPPERS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    np.vectorize: ("pyfunc",),
}
"""And the attributes in which they keep what they call."""
CachedFunction = type(functools.cache(int))
LAZY_MODULES = {"fft", "linalg", "random", "polynomial", "ma", "ctypeslib", "testing"}
"""Those that NumPy imports on first use."""

GENERATED_METHODS = frozenset(
    f"__{name}__" for name in words("repr eq hash setattr delattr getstate setstate replace")
)
NEVER_CALLED = {"__annotate_func__"}
NOT_CALLED_ON_INSTANCES = NEVER_CALLED | {"__new__", "__init__", "__post_init__"}

NEED_A_TRUE_OUT = words(
    "argmax argmin choose compress cumprod cumsum dot round take trace random standard_normal "
    "standard_exponential standard_gamma"
)
"""Methods of arrays and generators that would refuse a stand-in as their `out`."""

USERS_OF_BUFFERS = words(
    "memoryview bytes bytearray frombuffer buffer BytesIO write writelines readinto readinto1 "
    "join from_bytes"
)
"""The trusted functions, methods and keywords that take an array as its bytes."""

# These show or change the array object rather than its values, or need a true array.
TELLING_ATTRIBUTES = words(
    "base owndata require resize setflags shuffle permuted __setstate__ __dict__ __globals__ "
    "__closure__ __self__ __subclasses__ __class__"
)
_TELLING_STORES = {"shape", "strides", "dtype", "writeable"}

_TRUSTED_PACKAGES = words(
    "builtins numpy math cmath time operator _operator functools _functools itertools "
    "collections copy random _random numbers abc typing enum _io logging"
)
_GENERATORS = {
    *(("numpy", name) for name in ("Generator", "RandomState", "BitGenerator")),
    ("random", "Random"),
    ("torch", "Generator"),
}
_UNTRUSTED_IN_NUMPY = ("numpy.ma.", "numpy.ctypeslib.", "numpy.testing.", "numpy.f2py.")
# These can tell a stand-in from an array, or reach objects that no code names.
_UNTRUSTED_NAMES = words(
    "type id getattr setattr vars locals globals eval exec __import__ breakpoint attrgetter "
    "methodcaller nditer nested_iters flatiter broadcast"
)

# With an array on the left, a stand-in could not tell these from the ufuncs, which never do.
_MAY_REUSE_A_TEMPORARY = words("add mul and or xor sub truediv floordiv lshift rshift")

_HARMLESS_METHODS = {
    **dict.fromkeys(words("shape size ndim dtype T real imag astype copy reshape"), math.inf),
    **dict.fromkeys(words("sum mean min max any all std var"), 1),
    "clip": 2,
    "conj": 0,
    "conjugate": 0,
}
"""How many positional arguments each takes before its `out`."""
_HARMLESS_IN_NUMPY = {
    **dict.fromkeys(words("sum mean min max amin amax any all std var"), 2),
    "clip": 3,
    "where": 3,
}
_HARMLESS_BUILTINS = words(
    "abs bool complex enumerate float int isinstance len max min pow range slice sum tuple zip"
)
_OTHER_METHODS = {
    name for kind in (np.ndarray, np.ufunc, *CONTAINERS) for name in dir(kind)
} - _HARMLESS_METHODS.keys()


def package_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__module__", "")).partition(".")[0]


@functools.cache
def is_library(module: str) -> bool:
    """Whether it belongs to Python or to NumPy."""
    package = str(module).partition(".")[0]
    return package == "numpy" or package in sys.stdlib_module_names


def is_installed(namespace: dict[str, Any], but_not: str) -> bool:
    is_other = str(namespace.get("__name__")).partition(".")[0] != but_not
    return is_other and "-packages/" in str(namespace.get("__file__"))


def is_trusted(module: str, name: str) -> bool:
    """Whether it takes a stand-in for an array, and touches only what it is given."""
    if module == "_operator" and name.strip("_") in _MAY_REUSE_A_TEMPORARY:
        return False
    return (module, name) == ("_warnings", "warn") or (
        module.partition(".")[0] in _TRUSTED_PACKAGES
        and name not in _UNTRUSTED_NAMES
        and not f"{module}.".startswith(_UNTRUSTED_IN_NUMPY)
    )


def is_plain_base(kind: type) -> bool:
    """Whether all that its instances refer to can be seen. Iterators and buffers hide it."""
    if kind is object or kind in ATOMS or kind in CONTAINERS or kind in HOLDERS:
        return True
    if kind.__module__ == "collections":
        return issubclass(kind, dict) or kind.__name__ == "_tuplegetter"
    is_opaque = kind.__module__ in ("builtins", "itertools", "functools") or kind is np.void
    return not is_opaque and is_trusted(kind.__module__, kind.__name__)


def is_global_generator(value: object) -> bool:
    """Each worker of a pool seeds its own of these."""
    numpys, pythons, torch = map(sys.modules.get, ("numpy.random", "random", "torch"))
    is_torchs = torch is not None and value is getattr(torch, "default_generator", None)
    return is_torchs or any(each and value is each.random.__self__ for each in (numpys, pythons))


def is_generator(value: object) -> bool:
    """Of random numbers, and not a global one."""
    kinds = {(each.__module__.partition(".")[0], each.__name__) for each in type(value).__mro__}
    return not kinds.isdisjoint(_GENERATORS) and not is_global_generator(value)


def is_generated(method: object) -> bool:
    """By `dataclasses` or the like, whose code often uses `type` or `id`."""
    if type(method) is not types.FunctionType or is_library(method.__globals__.get("__name__")):
        return True
    return method.__code__.co_filename == "<string>"


def may_have_state(value: object) -> bool:
    """Whether a library's methods may change it."""
    is_constant = isinstance(value, np.dtype | enum.Enum) or type(value) in HOLDERS
    return not is_constant and is_library(type(value).__module__)


def names_that_tell(facts: Facts) -> set[str]:
    found = facts.stored_attributes & _TELLING_STORES
    if any(owner == "ndarray" for owner, _ in facts.lookups):
        found.add("ndarray's own methods")
    return found | {"match"} if facts.matches_classes else found


def harmless_arguments(function: Any, module: str, name: str) -> float:
    """With how many positional arguments it is sure to change nothing. Negative if never."""
    if type(function) is np.ufunc:
        return function.nin
    if function in ATOMS or module in ("math", "cmath"):
        return math.inf
    if module == "builtins":
        return math.inf if name in _HARMLESS_BUILTINS else -1
    return _HARMLESS_IN_NUMPY.get(name, -1) if function is vars(np).get(name) else -1


def harmless_arguments_of_methods(names: set[str]) -> float:
    if not names.isdisjoint(_OTHER_METHODS):
        return -1
    return min(
        (_HARMLESS_METHODS[name] for name in names & _HARMLESS_METHODS.keys()), default=math.inf
    )
