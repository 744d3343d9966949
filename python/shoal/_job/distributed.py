"""Initialises torch.distributed under any launcher. Importing this imports PyTorch."""

from __future__ import annotations

import datetime
import os
import socket
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

import _shoal_torch

if TYPE_CHECKING:
    from shoal._comm.group import Group
    from shoal._job.environment import Environment


def initialise(dist_cfg: Mapping[str, Any], environment: Environment, world: Group) -> None:
    if dist.is_initialized():
        return
    _shoal_torch.register()  # In case autoloading is off.
    options = {key: value for key, value in dist_cfg.items() if value is not None}
    port = options.pop("port", None)
    if "timeout" in options and not isinstance(options["timeout"], datetime.timedelta):
        options["timeout"] = datetime.timedelta(seconds=options["timeout"])
    if "nccl" in str(options.get("backend")).lower():
        _prepare_nccl(environment)
    # torchrun and `shoal run` have chosen a port, and their variables tell PyTorch of it.
    has_address = environment.launcher in ("pytorch", "shoal") and "MASTER_PORT" in os.environ
    if not has_address and not {"store", "init_method"} & options.keys():
        options["store"] = _start_store(port, environment, world)
    dist.init_process_group(**{"rank": world.rank, "world_size": world.size, **options})


def _prepare_nccl(environment: Environment) -> None:
    if not dist.is_nccl_available():
        raise ValueError(
            'setup: dist_cfg asks for the backend "nccl", which this build of PyTorch lacks. '
            'On CPUs, use "shoal" or "gloo".'
        )
    if torch.cuda.device_count():
        torch.cuda.set_device(environment.local_rank % torch.cuda.device_count())


def _start_store(port: int | None, environment: Environment, world: Group) -> Any:
    """Rank 0 listens on `port`, on the user's MASTER_PORT, or on any free one."""
    address, store = "127.0.0.1", None
    if environment.node_count > 1:
        address = world.broadcast_object(os.environ.get("MASTER_ADDR") or socket.gethostname())
    if world.rank == 0:
        port = int(os.environ.get("MASTER_PORT") or 0) if port is None else port
        store = dist.TCPStore(address, port, world.size, is_master=True, wait_for_workers=False)
    port = world.broadcast_object(store and store.port)
    # Code that is written for torchrun reads these.
    os.environ.update(
        MASTER_ADDR=address,
        MASTER_PORT=str(port),
        RANK=str(environment.rank),
        WORLD_SIZE=str(environment.world_size),
        LOCAL_RANK=str(environment.local_rank),
        LOCAL_WORLD_SIZE=str(environment.local_size),
    )
    return store or dist.TCPStore(address, port, world.size)
