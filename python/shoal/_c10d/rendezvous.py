"""Finds the ranks' nodes through PyTorch's store, so that any launcher or `init_method` works.

The store keeps its entries after `destroy_process_group` and after a restart of the workers, and
the ranks have no count of those in common. So rank 0 posts a random key, and each other rank
answers the latest one with a random word. A plan that repeats that word cannot be an old one.
"""

from __future__ import annotations

import datetime
import functools
import json
import os
import time
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from shoal import _core
from shoal._c10d.gloo import Connections
from shoal._errors import Error, TimeoutError


def meet(
    store: Any,
    rank: int,
    size: int,
    name: str,
    timeout: float,
    check: Callable[[list[int]], None] = lambda missing: None,
) -> tuple[str, _core.GlooBridge | None]:
    """Returns a key that only these ranks have, and a bridge if they are on several nodes.

    `check` is called now and then with the ranks that are missing, and may raise.
    """
    store = dist.PrefixStore("shoal", store)
    clock = _Clock(name, timeout, check)
    # torchrun can put several of its nodes on one machine.
    place = f"{_core.machine_id()}/{os.environ.get('GROUP_RANK')}"
    key, labels = (
        _lead(store, size, place, clock) if rank == 0 else _follow(store, rank, size, place, clock)
    )
    if max(labels) == 0:
        return key, None
    try:
        return key, Connections(dist.PrefixStore(key, store), rank, labels, key, timeout).bridge
    except Error:
        raise
    except RuntimeError as error:
        raise Error(
            f'joining group "{name}": Gloo cannot connect the nodes: {error}\n'
            "GLOO_SOCKET_IFNAME names the network interface to use."
        ) from None


def _lead(store: Any, size: int, place: str, clock: _Clock) -> tuple[str, list[int]]:
    key = os.urandom(16).hex()
    store.set(f"{key}/answer/0", json.dumps(["", place]))
    store.set("key", key)
    names = [f"{key}/answer/{each}" for each in range(size)]
    while not store.check(names):
        clock.pause(lambda: _missing(store, key, size))
    nonces, places = zip(*(json.loads(store.get(each)) for each in names), strict=True)
    numbers: dict[str, int] = {}
    labels = [numbers.setdefault(each, len(numbers)) for each in places]
    store.set(f"{key}/plan", json.dumps([nonces, labels]))
    return key, labels


def _follow(store: Any, rank: int, size: int, place: str, clock: _Clock) -> tuple[str, list[int]]:
    nonce, key = os.urandom(8).hex(), ""
    while True:
        # Read before the plan, since rank 0 may go on to its next group right after writing that.
        latest = store.get("key").decode() if store.check(["key"]) else ""
        if key and store.check([f"{key}/plan"]):
            nonces, labels = json.loads(store.get(f"{key}/plan"))
            if nonce in nonces:
                return key, labels
        if latest != key:
            key = latest
            store.set(f"{key}/answer/{rank}", json.dumps([nonce, place]))
        else:
            clock.pause(functools.partial(_missing, store, key, size))


def _missing(store: Any, key: str, size: int) -> list[int]:
    """Until rank 0 has come, the others cannot tell of themselves."""
    ranks = range(size) if key else ()
    return [each for each in ranks if not store.check([f"{key}/answer/{each}"])] or [0]


class _Clock:
    """Unlike the store's own wait, it yields to Ctrl-C and names the ranks that are missing."""

    def __init__(self, name: str, timeout: float, check: Callable[[list[int]], None]) -> None:
        self._name, self._timeout, self._check = name, timeout, check
        self._start = time.monotonic()
        self._next_check = 1.0

    def pause(self, find_missing: Callable[[], list[int]]) -> None:
        waited = time.monotonic() - self._start
        if waited >= min(self._next_check, self._timeout):
            self._next_check = 1.5 * waited
            self._check(missing := find_missing())
            if waited >= self._timeout:
                raise TimeoutError(
                    f'joining group "{self._name}": timed out after {self._timeout:g} s waiting '
                    f"for rank{'s' * (len(missing) > 1)} {', '.join(map(str, missing[:16]))}."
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
