"""Finds the `shoal.Group` for what a caller has passed as its group."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist

from shoal import _core
from shoal._c10d.group import ProcessGroupShoal
from shoal._c10d.rendezvous import meet
from shoal._comm.group import Group
from shoal._job.setup import world


def check_group(called: str, group: Any) -> None:
    if group is not None and not isinstance(group, Group | dist.ProcessGroup):
        raise TypeError(
            f"{called}: group must be a shoal.Group or a process group, not {type(group).__name__}."
        )


def or_default(group: Any) -> Any:
    """None stands for the ranks of `torch.distributed`, or else for `shoal.world()`."""
    if group is not None:
        return group
    return dist.group.WORLD if dist.is_initialized() else world()


def find_group(group: Any) -> Group:
    """Collective for a process group of another backend, whose ranks form a new group."""
    group = or_default(group)
    if isinstance(group, Group):
        return group
    if isinstance(group, ProcessGroupShoal):
        return Group(group._backend.core)
    # Not through `new_group`, which would change how PyTorch names this rank's later groups.
    store = dist.PrefixStore("shoal.torch", dist.distributed_c10d._get_process_group_store(group))
    timeout = dist.default_pg_timeout.total_seconds()
    place = group.rank(), group.size(), f"torch:{group.group_name}", timeout
    key, bridge = meet(store, *place)
    return Group(_core.join(key, *place, bridge))


def node_of(group: Group) -> Group:
    """Collective. Those of its ranks that share this one's node."""
    return Group(_core.node_of(group._core))
