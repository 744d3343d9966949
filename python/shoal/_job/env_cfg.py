"""MMEngine's `env_cfg`."""

from __future__ import annotations

import datetime
import importlib
import importlib.util
import numbers
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from shoal._comm.group import Group
    from shoal._job.environment import Environment

_KEYS = ("cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit")
_MP_KEYS = ("mp_start_method", "opencv_num_threads")
# After the first three, the other arguments of init_process_group.
_DIST_KEYS = (
    *("backend", "timeout", "port"),
    *("init_method", "world_size", "rank", "store", "group_name", "pg_options", "device_id"),
)


class Config(NamedTuple):
    """What is absent is None."""

    cudnn_benchmark: bool
    has_mp_cfg: bool
    start_method: str | None
    opencv_threads: int | None
    dist_cfg: dict[str, Any] | None
    backend: str | None
    resource_limit: int | None
    left_out: frozenset[str]
    """The sections that get MMEngine's defaults. One that is set to None does not."""


def parse(env_cfg: object) -> Config:
    """Checks the whole configuration before any of it takes effect."""
    top = _section("env_cfg", env_cfg, _KEYS) or {}
    mp_cfg = _section("mp_cfg", top.get("mp_cfg"), _MP_KEYS)
    dist_cfg = _section("dist_cfg", top.get("dist_cfg"), _DIST_KEYS)
    port = _integer(dist_cfg, "port")
    if port is not None and not 0 <= port < 2**16:
        raise ValueError(f"setup: port {port} in dist_cfg is out of range.")
    timeout = (dist_cfg or {}).get("timeout")
    if not isinstance(timeout, numbers.Real | datetime.timedelta | None):
        raise TypeError(f"setup: timeout in dist_cfg must be a number of seconds, not {timeout!r}.")
    return Config(
        cudnn_benchmark=bool(top.get("cudnn_benchmark")),
        has_mp_cfg=mp_cfg is not None,
        start_method=(mp_cfg or {}).get("mp_start_method"),
        opencv_threads=_integer(mp_cfg, "opencv_num_threads"),
        dist_cfg=dist_cfg,
        backend=(dist_cfg or {}).get("backend"),
        resource_limit=_integer(top, "resource_limit"),
        left_out=frozenset(() if env_cfg is None else {"mp_cfg", "dist_cfg"} - top.keys()),
    )


def _section(name: str, value: object, keys: Sequence[str]) -> dict[str, Any] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise TypeError(f"setup: {name} must be a mapping, not {type(value).__name__}.")
    for key in value:
        if key not in keys:
            import difflib

            (nearest,) = difflib.get_close_matches(str(key), keys, n=1, cutoff=0)
            raise ValueError(
                f"setup: {name} has no key {key!r}. Did you mean {nearest!r}? "
                f"Its keys are {', '.join(keys)}."
            )
    return dict(value)


def _integer(section: Mapping[str, Any] | None, key: str) -> int | None:
    value = (section or {}).get(key)
    if value is not None and not isinstance(value, numbers.Integral):
        raise TypeError(f"setup: {key} must be an integer, not {value!r}.")
    return None if value is None else int(value)


def _import_if_installed(name: str) -> Any:
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def apply(config: Config, environment: Environment, world: Group) -> None:
    """Does the parts that are not arguments of `setup` too."""
    if config.cudnn_benchmark and (torch := _import_if_installed("torch")):
        torch.backends.cudnn.benchmark = True
    is_launched = environment.launcher != "none"
    if config.has_mp_cfg:
        _limit_opencv(config.opencv_threads)
    elif is_launched and "mp_cfg" in config.left_out:
        _limit_opencv(None)
    dist_cfg = config.dist_cfg
    # Another program may be about to initialise PyTorch by itself, which would then fail.
    if "dist_cfg" in config.left_out and "mmengine" in sys.modules:
        dist_cfg = {}
    if dist_cfg is not None and is_launched:
        from shoal._job.distributed import initialise

        initialise(dist_cfg, environment, world)


def _limit_opencv(threads: int | None) -> None:
    """MMEngine's default is 0, for no worker threads. That alone is no reason to import OpenCV."""
    cv2 = sys.modules.get("cv2") if threads is None else _import_if_installed("cv2")
    if cv2 is not None:
        cv2.setNumThreads(threads or 0)
    else:
        os.environ["OPENCV_FOR_THREADS_NUM"] = "1"
