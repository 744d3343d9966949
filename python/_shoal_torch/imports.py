"""Acts on a module once the program has imported it, and imports nothing itself."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

_actions: dict[str, Callable[[Any], None]] = {}


def on_import(name: str, action: Callable[[Any], None]) -> None:
    """Calls `action` with the module, before the `import` that loads it returns.

    The module may be loaded already, or half loaded: it may be the one that is importing PyTorch.
    """
    _actions[name] = action
    if (module := sys.modules.get(name)) is None:
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
    elif getattr(spec := getattr(module, "__spec__", None), "_initializing", False):
        _watch(spec)
    else:
        _act(name)


def _act(name: str) -> None:
    # A module whose import has failed is gone from sys.modules.
    if (module := sys.modules.get(name)) is not None and (action := _actions.pop(name, None)):
        action(module)


class _WatchedSpec(ModuleSpec):
    """Clearing this flag is the only sign that importlib gives of the end of a running import."""

    def __setattr__(self, attribute: str, value: object) -> None:
        super().__setattr__(attribute, value)
        if attribute == "_initializing" and not value:
            object.__setattr__(self, "__class__", ModuleSpec)
            _act(self.name)


def _watch(spec: object) -> None:
    if type(spec) is ModuleSpec:
        spec.__class__ = _WatchedSpec


class _Finder:
    """Leaves the search to the finders that follow it."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _actions:
            return None
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                _watch(spec)
                return spec
        return None
