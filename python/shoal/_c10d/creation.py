"""Makes the process groups that a program asks for, by the name "shoal" or in Gloo's place."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as _c10d

from shoal import _core
from shoal._c10d import rendezvous as _rendezvous
from shoal._c10d.group import ProcessGroupShoal
from shoal._errors import MismatchError

Helper = Callable[..., Any]
"""PyTorch's `_new_process_group_helper`, through which every group is made."""


def create(options: Any, request: Mapping[str, Any]) -> ProcessGroupShoal:
    """Called on the members of a new group. `request` has the variables of the helper."""
    name, timeout = f"torch:{options.group_id}", options.timeout.total_seconds()
    ranks, world = options.global_ranks_in_group, dist.group.WORLD
    if ranks and isinstance(world, ProcessGroupShoal):
        core = world._backend.core.subgroup(ranks, name, timeout, world.label_for(ranks))
    else:
        # The ranks' names for a group may differ, if some have made groups among themselves.
        store = dist.PrefixStore(str(ranks), request["store"]) if ranks else options.store
        place = options.group_rank, options.group_size, name, timeout
        key, bridge = _rendezvous.meet(store, *place, functools.partial(_check_for_gloo, options))
        core = _core.join(key, *place, bridge)
    return ProcessGroupShoal(core, options.store, options.timeout, _for_other_devices(request))


def _check_for_gloo(options: Any, missing: list[int]) -> None:
    """Gloo's ranks leave their addresses in the store. If this one has, those are old ones."""
    if options.store.check([f"0/{options.group_rank}"]):
        return
    for rank in missing:
        if options.store.check([f"0/{rank}"]):
            raise MismatchError(
                f"rank {rank} makes this group on Gloo, and rank {options.group_rank} on shoal. "
                "All ranks need the same backend. SHOAL_REPLACE_GLOO counts only if shoal is "
                "installed, and if it is set before `import torch`."
            )


def _for_other_devices(request: Mapping[str, Any]) -> Any:
    """PyTorch makes no further backends for a group of a subclass, so they come from another."""
    wanted = _backends_of(request["backend"])
    if wanted.get("cuda") == "nccl" and not torch.cuda.device_count():
        del wanted["cuda"]
    others = {device: name for device, name in wanted.items() if name != "shoal"}
    if not others:
        return None
    helper = _c10d._new_process_group_helper
    arguments = {name: request[name] for name in inspect.signature(helper).parameters}
    name = f"{request['group_name']}/devices"
    # Given a device, the helper connects NCCL, which must happen once.
    arguments.update(backend=_spelt(others), group_name=name, pg_tag=None, device_id=None)
    group, _ = helper(**arguments)
    group.bound_device_id = request["device_id"]
    _c10d._cleanup_process_group_global_state(group)
    _c10d._world.tags_to_pg[""].remove(group)
    return group


def _backends_of(backend: str) -> dict[str, str]:
    return dict(_c10d.BackendConfig(backend).get_device_backend_map())


def _spelt(backends: Mapping[str, str]) -> str:
    return ",".join(f"{device}:{name}" for device, name in backends.items())


def create_in_place_of_gloo(helper: Helper, *arguments: Any, **keywords: Any) -> Any:
    """Calls the helper with shoal for Gloo on the CPU, and records the name that was asked for."""
    request = inspect.signature(helper).bind(*arguments, **keywords).arguments
    asked = request["backend"]
    backends = _backends_of(asked)
    # Groups that can change their members, and those of torchcomms, are not Gloo's usual ones.
    is_special = request.get("enable_reconfigure") or _c10d._use_torchcomms_enabled()
    if backends.get("cpu") != "gloo" or is_special:
        return helper(*arguments, **keywords)
    if (dist.get_rank() if dist.is_initialized() else request["group_rank"]) == 0:
        _announce()
    used = backends | {"cpu": "shoal"}
    if asked == "gloo" and not torch.cuda.device_count():
        del used["cuda"]
    request["backend"] = _spelt(used)
    group, store = helper(**request)
    # Neither a rank outside the group, nor an older group with the same tag.
    if _c10d._world.pg_map.get(group, [None])[0] is request["backend"]:
        group._backend.stands_in_for_gloo = True
        _c10d._world.pg_map[group] = asked, store
        _c10d._world.pg_backend_config[group] = _spelt(backends)
    return group, store


@functools.cache
def _announce() -> None:
    print("shoal: SHOAL_REPLACE_GLOO is set, so Gloo's groups run on shoal.", file=sys.stderr)
