"""Warns or raises for a step that has run late, as NumPy would have when the step was taken."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from shoal._tiles.fused.caller import Line

# By NumPy's flag, and in its order.
_KINDS = {
    1: ("divide", "divide by zero"),
    2: ("over", "overflow"),
    4: ("under", "underflow"),
    8: ("invalid", "invalid value"),
}


@dataclasses.dataclass(eq=False, slots=True)
class Step:
    """One operation of the function. It may run more than once, and in parts."""

    number: int
    name: str
    line: Line
    errstate: Mapping[str, Any]
    reported_as: str | None
    """The name in NumPy's messages, if it has any."""
    raised: int = 0
    reported: int = 0

    def _unreported(self) -> Iterator[tuple[int, str, str]]:
        for flag, (key, words) in _KINDS.items():
            if self.raised & ~self.reported & flag and self.errstate[key] != "ignore":
                yield flag, self.errstate[key], f"{words} encountered in {self.reported_as}"

    def has_news(self) -> bool:
        return self.reported_as is not None and any(self._unreported())

    def report(self) -> None:
        for flag, mode, message in self._unreported():
            self.reported |= flag
            if mode == "raise":
                raise FloatingPointError(message)
            self.line.call(warnings.warn, message, RuntimeWarning)


def warnings_may_raise() -> bool:
    return any(
        action == "error" and issubclass(RuntimeWarning, kind)
        for action, _, kind, *_ in warnings.filters
    )
