"""Ranks that no launcher's variables describe, such as those of `torch.multiprocessing.spawn`.

Each would take itself for a job of one, and its sums would silently lack the other ranks.
"""

from __future__ import annotations

import os
import posix
import sys
from typing import Any

import _shoal_torch
from shoal import _core
from shoal._comm.group import Group

_ALONE = 'To run each process alone, call shoal.setup(launcher="none") first.'


def _own_distributed() -> Any:
    """`torch.distributed`, if it was initialised in this very process, for real ranks."""
    world = _shoal_torch.default_group()
    if world is None or _shoal_torch.is_inherited(world):
        return None
    dist = sys.modules["torch.distributed"]
    return None if dist.get_backend() == "fake" else dist


def size_in_pytorch() -> int | None:
    dist = _own_distributed()
    return None if dist is None else dist.get_world_size()


def meet(timeout: float) -> tuple[_core.GlooBridge | None, tuple[int, int, str]] | None:
    """If `torch.distributed` has several ranks: a bridge, and the rank, the size and a key."""
    dist = _own_distributed()
    if dist is None or dist.get_world_size() == 1:
        return None
    from shoal._c10d import rendezvous as _rendezvous

    place = dist.get_rank(), dist.get_world_size()
    store = dist.PrefixStore("setup", dist.distributed_c10d._get_default_store())
    key, bridge = _rendezvous.meet(store, *place, "world", timeout)
    return bridge, (*place, key)


def lone_world(core: _core.Group) -> Group:
    _LoneGroup.is_on_purpose, _LoneGroup.known_size = False, os.environ.get("WORLD_SIZE")
    return _LoneGroup(core)


def stay_alone() -> None:
    """The program has named its launcher, so it is a job of one on purpose."""
    _LoneGroup.is_on_purpose = True


def check_is_still_alone() -> None:
    if not _LoneGroup.is_on_purpose:
        check_is_alone(_LoneGroup.known_size)


class _LoneGroup(Group):
    """The world of a process that has found no other ranks, or a part of that world.

    A program may keep it from before the ranks were started, so each use looks for them again.
    """

    __slots__ = ("_checked_signs", "_unchecked")

    _checked_signs: object
    is_on_purpose = False
    known_size: str | None = None
    """WORLD_SIZE, as it was when this process was set up."""

    @property
    def _core(self) -> _core.Group:
        # All that the check depends on. It takes several times as long as a small call.
        group: Any = "torch" in sys.modules and _shoal_torch.default_group()
        process = sys.modules.get("multiprocessing.process")
        signs = (
            posix.environ.get(b"WORLD_SIZE"),  # The dict behind `os.environ`, which is slower.
            posix.environ.get(b"RANK"),
            group and group.size(),
            process and process.current_process(),
        )
        if signs != self._checked_signs:
            check_is_still_alone()
            self._checked_signs = signs
        return self._unchecked

    @_core.setter
    def _core(self, core: _core.Group) -> None:
        self._unchecked = core
        self._checked_signs = None


def check_is_alone(known_size: str | None) -> None:
    """Raises if this process, which is taken for a whole job, turns out to be one of several."""
    size = os.environ.get("WORLD_SIZE")
    if (dist := _own_distributed()) is not None:
        if (size := dist.get_world_size()) == 1:
            return
        problem = (
            f"torch.distributed has {size} ranks, but shoal was set up before it, as a job of one "
            "process. Call shoal.setup() or shoal.world() only after init_process_group()."
        )
    elif size not in (known_size, None, "", "1") and "RANK" in os.environ:
        problem = (
            f"WORLD_SIZE is now {size}, but shoal was set up before that, as a job of one process. "
            "Call shoal.setup() or shoal.world() only after setting RANK and WORLD_SIZE."
        )
    elif _is_from_spawn():
        problem = (
            "torch.multiprocessing.spawn started this process, and does not say with how many "
            "others. Before shoal is first used in it, call init_process_group(), or set RANK and "
            "WORLD_SIZE."
        )
    else:
        return
    from shoal._errors import Error

    raise Error(f"{problem} {_ALONE}")


def _is_from_spawn() -> bool:
    if (spawn := sys.modules.get("torch.multiprocessing.spawn")) is None:
        return False
    process = sys.modules["multiprocessing"].current_process()
    if getattr(process, "_target", None) is not spawn._wrap:
        return False
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return os.environ.get("WORLD_SIZE") != "1" or bool(process._args[1] > 0)
    # Those variables are a launcher's further out, unless it has called spawn itself.
    return not getattr(process._args[0], "__module__", "").startswith("torch.distributed.elastic")
