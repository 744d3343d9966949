"""Makes "shoal" known to joblib, whether that is imported before or after. It has no plug-ins."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


def _make_backend(**settings: object) -> object:
    from shoal._pool.joblib_backend import Backend

    return Backend(**settings)


def _offer_backend(parallel: ModuleType) -> None:
    parallel.register_parallel_backend("shoal", _make_backend)


class _Finder:
    """Leaves the import to the usual finders, and then steps out."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "joblib.parallel":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec is not None and (loader := spec.loader) is not None:
            execute = loader.exec_module

            def execute_and_offer(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                _offer_backend(module)

            loader.exec_module = execute_and_offer  # type: ignore[method-assign]
        return spec


if "joblib.parallel" in sys.modules:
    _offer_backend(sys.modules["joblib.parallel"])
else:
    sys.meta_path.insert(0, _Finder())
