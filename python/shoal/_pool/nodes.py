"""Under `shoal pool`: divides a new pool's workers among the job's nodes."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from shoal import _core

if TYPE_CHECKING:
    from shoal._pool.spread import Spread

_head: _core.PoolHead | None = None
_first_variables: dict[str, str] = {}


def use(head: _core.PoolHead | None) -> None:
    global _head, _first_variables
    _head, _first_variables = head, dict(os.environ) if head else {}


os.register_at_fork(after_in_child=lambda: use(None))


def divide(processes: Any) -> list[int]:
    """Each node's workers. Empty if there are no other nodes, or if the core would refuse that."""
    is_valid = processes is None or (isinstance(processes, int) and 0 < processes < 2**31)
    if _head is None or not is_valid:
        return []
    return _head.divide(processes)


def default_workers() -> int:
    return sum(divide(None)) or _core.default_workers()


def plan(processes: Any, *arguments: Any) -> Spread | None:
    workers = divide(processes)
    if _head is None or not any(workers[1:]):
        return None
    from shoal._pool import spread  # A pool on one node need not wait for this import.

    return spread.plan(processes, _head, workers, _changed_variables(), *arguments)


def _changed_variables() -> dict[str, str | None]:
    """By the program. All others are each node's own."""
    names = os.environ.keys() | _first_variables.keys()
    return {
        each: os.environ.get(each)
        for each in names
        if os.environ.get(each) != _first_variables.get(each)
    }
