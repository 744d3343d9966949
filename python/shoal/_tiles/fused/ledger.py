"""Estimates what recording has saved. A loop of small steps loses, and is then left to NumPy."""

from __future__ import annotations

from shoal._tiles.fused.graph import HEAVY

# In microseconds. Clocks would make it vary from run to run which sums are fused.
_CREDIT = 1000
_PER_OPERATION = 70
_PER_PASS = 200
_SAVED_PER_BYTE = 4e-5
_SAVED_PER_HEAVY_ELEMENT = 2e-3


class Ledger:
    def __init__(self, has_limit: bool) -> None:
        self._balance = _CREDIT if has_limit else float("inf")
        self.is_lost = False

    def _book(self, amount: float) -> None:
        self._balance += amount
        self.is_lost |= self._balance < 0

    def note_step(self, size: int, item_bytes: int, cost: int) -> None:
        each = _SAVED_PER_HEAVY_ELEMENT if cost >= HEAVY else _SAVED_PER_BYTE * item_bytes
        self._book(size * each - _PER_OPERATION)

    def note_unfused_step(self) -> None:
        self._book(-_PER_OPERATION)

    def note_pass(self, stored_bytes: int) -> None:
        """A step whose result is stored has saved only by its threads."""
        self._book(-_PER_PASS - stored_bytes * _SAVED_PER_BYTE / 2)
