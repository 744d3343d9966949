"""Forms a group through PyTorch's store, so that any launcher or `init_method` works."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._errors import Error, TimeoutError


def _place() -> str:
    """Equal for processes that can reach each other's abstract sockets."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.readlink('/proc/self/ns/net')}"


def join(store: Any, rank: int, size: int, name: str, timeout: float) -> _core.Group:
    # Keys survive destroy_process_group and a restart of the workers, so each join needs its own.
    attempt = f"shoal/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
    entry = f"{attempt}/key/{store.add(f'{attempt}/joins/{rank}', 1)}"
    if rank == 0:
        store.set(entry, f"{os.urandom(16).hex()} {_place()}")
    try:
        key, place = store.get(entry).decode().split()
    except RuntimeError as error:
        raise TimeoutError(f'joining group "{name}": no word from rank 0: {error}') from None
    if place != _place():
        raise Error(
            f'joining group "{name}": rank {rank} is not on the machine of rank 0, and shoal '
            'cannot connect machines. Use the backend "gloo" for this group.'
        )
    return _core.join(key, rank, size, name, timeout)
