"""Many processes, one job, on CPUs."""

from importlib import import_module as _import_module

# The duties of `_exit` come after those that the user adds.
from shoal import _core
from shoal._base import cpu_count as _cpu_count  # noqa: F401
from shoal._base import exit as _exit  # noqa: F401
from shoal._pool.joblib import hook as _joblib_hook  # noqa: F401

__version__: str = _core.version

# Each name is imported on first use. The command needs none, and most ranks never see an error.
_NAMES_BY_MODULE = {
    "_comm.group": ["Group", "NO_RANK"],
    "_comm.work": ["Work", "wait_all"],
    "_errors": [
        "Error",
        "MemoryError",
        "MismatchError",
        "PeerError",
        "TimeoutError",
        "WorkerError",
    ],
    "_job.environment": ["Environment"],
    "_job.grad_sync": ["GradStats", "GradSync"],
    "_job.mpi": ["from_mpi"],
    "_job.named_groups": ["create_group", "get_group"],
    "_job.setup": ["cpu_count", "setup", "world"],
    "_plan.overhead": ["Overhead"],
    "_plan.plan": ["plan"],
    "_pool.values.arrays": ["shared_array"],
    "_pool.executor": ["ProcessPoolExecutor"],
    "_pool.pool": ["Pool"],
    "_schedule.picture": ["Picture"],
    "_schedule.schedule": ["Schedule"],
    "_tiles.tiled": ["tiled"],
    "_trace": ["trace"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

# A star import must not hide the built-in errors of these names.
__all__ = sorted(_MODULES.keys() - {"MemoryError", "TimeoutError"})


def __getattr__(name: str) -> object:
    if name == "ops":
        return _import_module("shoal.ops")
    if name not in _MODULES:
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(f"shoal.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES, "ops"})
