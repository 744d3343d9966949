"""This process's place in its job."""

from __future__ import annotations

from typing import NamedTuple

from shoal import _core
from shoal._group import Group

_world: Group | None = None


class Environment(NamedTuple):
    rank: int
    world_size: int


def setup(*, timeout: float = 1800.0) -> Environment:
    """Finds this process's rank and joins the world group. `timeout` is in seconds."""
    global _world
    if _world is None:
        _world = Group(_core.setup(timeout))
    return Environment(_world.rank, _world.size)


def world() -> Group:
    """The group of all ranks of the job, or of this process alone. Calls `setup` if nobody has."""
    if _world is None:
        setup()
    assert _world is not None
    return _world


def cpu_count() -> int:
    """How many CPUs this process can keep busy, by its affinity and its cgroup's quota."""
    return _core.cpu_count()
