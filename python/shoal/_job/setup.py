"""This process's place in its job."""

from __future__ import annotations

import dataclasses
import numbers
import os
import warnings
from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._base import thread_limits as _thread_limits
from shoal._comm.group import Group
from shoal._job import env_cfg as _env_cfg
from shoal._job import spawned as _spawned
from shoal._job.environment import Environment


@dataclasses.dataclass
class _State:
    environment: Environment
    world: Group
    pid: int
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Those that Python has applied, and that a later call must not contradict."""


_state: _State | None = None


def setup(
    env_cfg: Mapping[str, Any] | None = None,
    *,
    launcher: str = "auto",
    threads: int | None = None,
    open_files: int = _core.default_open_files,
    start_method: str | None = None,
    timeout: float = _core.default_timeout,
) -> Environment:
    """Finds this process's rank, joins the world group, and limits numeric libraries' threads.

    A later call returns the same environment. It raises ValueError if one of its arguments is
    neither the default nor what is in force. A child of a rank is a job of its own, of one process.
    Without a launcher, the ranks are those of `torch.distributed`, if that is initialised.

    Args:
        env_cfg: MMEngine's configuration of that name. Its `dist_cfg` initialises PyTorch.
        launcher: "auto" for the innermost one, or "none", "shoal", "pytorch", "mpi" or "slurm".
        threads: The limit. Without one, what the user's variables say, or else this rank's share of
            the CPUs. A single process is then left alone.
        open_files: The soft limit on open files is raised to this, as far as the hard one allows.
        start_method: For `multiprocessing`.
        timeout: In seconds, for joining and for every wait of the job's groups.
    """
    global _state
    config = _env_cfg.parse(env_cfg)
    open_files = _agreed(
        "open_files", open_files, _core.default_open_files, "resource_limit", config.resource_limit
    )
    start_method = _agreed(
        "start_method", start_method, None, "mp_start_method", config.start_method
    )
    _check(start_method, timeout)
    # A forked child inherits its parent's state, but is not that rank.
    state = _state if _state is not None and _state.pid == os.getpid() else None
    if start_method is None and config.has_mp_cfg:
        start_method = (state.settings if state else {}).get("start_method", "fork")
    settings = {"start_method": start_method, "backend": config.backend}
    if state is not None:
        _check_agrees(settings, state.settings)

    bridge, met = (None, None) if state else _find_ranks(launcher, float(timeout))
    fields, group, changes, exact = _core.setup(
        launcher, threads, open_files, float(timeout), bridge, met
    )
    if state is None:
        everyone = Group(group) if group.size > 1 else _spawned.lone_world(group)
        state = _state = _State(Environment(**fields), everyone, os.getpid())
        _thread_limits.follow_core(changes, exactly=exact)
    if launcher != "auto":
        _spawned.stay_alone()
    elif state.environment.world_size == 1:
        _spawned.check_is_still_alone()
    if start_method is not None:
        _set_start_method(start_method)
    _env_cfg.apply(config, state.environment, state.world)
    state.settings.update({name: value for name, value in settings.items() if value is not None})
    return state.environment


def join_unseen() -> Group | None:
    """Joins the launcher's ranks, if there are others. A later `setup` finds no launcher."""
    rank, size, wants_gloo, _ = _core.detect_place("auto")
    if size == 1:
        return None
    bridge = _connect_over_gloo(rank, size, _core.default_timeout) if wants_gloo else None
    return Group(_core.join_unseen(bridge))


def _find_ranks(
    launcher: str, timeout: float
) -> tuple[_core.GlooBridge | None, tuple[int, int, str] | None]:
    """What the core needs from PyTorch: a way to other nodes, and a place that only it knows."""
    rank, size, wants_gloo, is_vague = _core.detect_place(launcher)
    if not timeout > 0:  # The core refuses it.
        return None, None
    if is_vague and size > 1 and _spawned.size_in_pytorch() == size:
        return _spawned.meet(timeout) or (None, None)
    if size > 1 or launcher != "auto":
        return _connect_over_gloo(rank, size, timeout) if wants_gloo else None, None
    if (met := _spawned.meet(timeout)) is not None:
        return met
    _spawned.check_is_alone(os.environ.get("WORLD_SIZE"))
    return None, None


def _connect_over_gloo(rank: int, size: int, timeout: float) -> _core.GlooBridge | None:
    """Without PyTorch, the core says what to install."""
    import importlib.util

    if importlib.util.find_spec("torch") is None:
        return None
    from shoal._c10d.rendezvous import connect_world

    return connect_world(rank, size, timeout)


def _agreed(name: str, argument: Any, default: object, key: str, configured: object) -> Any:
    """A setting that both an argument and `env_cfg` can give."""
    if configured is None:
        return argument
    if argument not in (default, configured):
        raise ValueError(f"setup: {name}={argument!r} contradicts {key}={configured!r} in env_cfg.")
    return configured


def _check(start_method: object, timeout: object) -> None:
    methods = ["fork", "forkserver", "spawn"]
    if start_method is not None and start_method not in methods:
        raise ValueError(f"setup: the start method must be one of {methods}, not {start_method!r}.")
    if not isinstance(timeout, numbers.Real):
        raise TypeError(f"setup: timeout must be a number of seconds, not {timeout!r}.")


def _check_agrees(settings: Mapping[str, object], earlier: Mapping[str, object]) -> None:
    for name, value in earlier.items():
        if settings[name] not in (None, value):
            raise ValueError(
                f"setup: {name}={settings[name]!r} contradicts the earlier call, "
                f"which left {name}={value!r}."
            )


def _set_start_method(method: str) -> None:
    import multiprocessing

    current = multiprocessing.get_start_method(allow_none=True)
    if current not in (None, method):
        warnings.warn(
            f"shoal: the start method changes from {current!r} to {method!r}", stacklevel=3
        )
    multiprocessing.set_start_method(method, force=True)


def world() -> Group:
    """The group of all ranks of the job, or of this process alone. Calls `setup` if nobody has."""
    if _state is None:
        setup()
    assert _state is not None
    return _state.world


def cpu_count() -> int:
    """How many CPUs this process can keep busy, by its affinity and its cgroup's quota.

    `PYTHON_CPU_COUNT` and `-X cpu_count` override that.
    """
    return _core.cpu_count()
