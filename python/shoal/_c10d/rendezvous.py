"""Finds the ranks' nodes through PyTorch's store, so that any launcher or `init_method` works."""

from __future__ import annotations

import datetime
import json
import os
import time
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist

from shoal import _core
from shoal._c10d.gloo import GlooTransport
from shoal._errors import Error, TimeoutError


def meet(
    store: Any, rank: int, size: int, name: str, timeout: float
) -> tuple[str, _core.GlooBridge | None]:
    """Returns a key that only these ranks have, and a bridge if they are on several nodes."""
    # Keys survive destroy_process_group and a restart of the workers, so each join needs its own.
    attempt = f"shoal/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
    store = dist.PrefixStore(f"{attempt}/{store.add(f'{attempt}/joins/{rank}', 1)}", store)
    # torchrun can put several of its nodes on one machine.
    store.set(f"place/{rank}", f"{_core.machine_id()}/{os.environ.get('GROUP_RANK')}")
    if rank == 0:
        places = [f"place/{each}" for each in range(size)]
        _wait_for(store, places, places, name, timeout)
        numbers: dict[bytes, int] = {}
        labels = [numbers.setdefault(store.get(each), len(numbers)) for each in places]
        store.set("plan", json.dumps([os.urandom(16).hex(), labels]))
    _wait_for(store, ["plan"], [f"place/{each}" for each in range(size)], name, timeout)
    key, labels = json.loads(store.get("plan"))
    if max(labels) == 0:
        return key, None
    bridge = _core.GlooBridge(rank, labels, key)
    try:
        GlooTransport(bridge, store, rank, size, timeout)
    except RuntimeError as error:
        raise Error(
            f'joining group "{name}": Gloo cannot connect the nodes: {error}\n'
            "GLOO_SOCKET_IFNAME names the network interface to use."
        ) from None
    return key, bridge


def _wait_for(
    store: Any, keys: list[str], places: Sequence[str], name: str, timeout: float
) -> None:
    """Unlike the store's own wait, it yields to Ctrl-C and names the ranks that are missing."""
    start = time.monotonic()
    while not store.check(keys):
        waited = time.monotonic() - start
        if waited >= timeout:
            missing = [rank for rank, key in enumerate(places) if not store.check([key])] or [0]
            raise TimeoutError(
                f'joining group "{name}": timed out after {timeout:g} s waiting for '
                f"rank{'s' * (len(missing) > 1)} {', '.join(map(str, missing[:16]))}."
            )
        time.sleep(min(max(waited / 8, 1e-3), 0.25))


def connect_world(rank: int, size: int, timeout: float) -> _core.GlooBridge | None:
    """For `shoal.setup`, through the store at MASTER_ADDR that `init_process_group` also uses."""
    try:
        store, _, _ = next(
            dist.rendezvous("env://", rank, size, timeout=datetime.timedelta(seconds=timeout))
        )
    except (RuntimeError, ValueError) as error:
        raise Error(f"setup: cannot meet the other nodes at MASTER_ADDR: {error}") from None
    _stores.append(store)
    return meet(dist.PrefixStore("setup", store), rank, size, "world", timeout)[1]


_stores: list[Any] = []  # Rank 0's may be the server, which the others still need.
