"""Groups that are found by name."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable

from shoal._comm.group import Group
from shoal._job.setup import world

_groups: dict[str, Group] = {}
os.register_at_fork(after_in_child=_groups.clear)


def create_group(name: str, ranks: Iterable[int]) -> Group:
    """Forms the group of these ranks of the world, in this order. Only they call it.

    The name is this process's own, so groups with no member in common may share one.
    """
    _check_name("create_group", name)
    if name == "world" or name in _groups:
        raise ValueError(f"create_group: this rank has a group named {name!r} already.")
    try:
        members = [operator.index(each) for each in ranks]
    except TypeError:
        raise TypeError(f"create_group: ranks must be a list of integers, not {ranks!r}.") from None
    if any(abs(each) >= 2**31 for each in members):
        raise ValueError(f"create_group: the ranks {members} are out of range.")
    group = _groups[name] = world()._part(world()._core.subgroup(members, name, None))
    return group


def get_group(name: str = "world") -> Group:
    """The world, or a group that this rank has made with `create_group`."""
    _check_name("get_group", name)
    if name == "world":
        return world()
    if name not in _groups:
        raise ValueError(
            f"this rank has no group named {name!r}, only {['world', *_groups]}. "
            "Its members make it with create_group."
        )
    return _groups[name]


def _check_name(called: str, name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{called}: a group's name is a string, not {type(name).__name__}.")
