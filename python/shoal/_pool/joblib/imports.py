"""Waits for the program to import joblib, which takes too long to import on a guess."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

_actions: list[Callable[[ModuleType], None]] = []


def on_import(action: Callable[[ModuleType], None]) -> None:
    """Calls `action` with `joblib.parallel`, now or once that has been imported."""
    if parallel := sys.modules.get("joblib.parallel"):
        action(parallel)
        return
    if not _actions:
        sys.meta_path.insert(0, _Finder())
    _actions.append(action)


class _Finder:
    """Leaves the import to the usual finders, and then steps out."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "joblib.parallel":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec is not None and (loader := spec.loader) is not None:
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                for action in _actions:
                    action(module)

            loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
