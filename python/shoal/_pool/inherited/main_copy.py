"""Copies the main module's functions and classes, with the globals that those name.

The module itself is not run again.
"""

from __future__ import annotations

import re
from typing import Any

from shoal._pool.inherited.fork_pickler import ForkPickler, is_node_bound
from shoal._pool.interrupts import is_interruption
from shoal._pool.values.definitions import Definitions, is_definition
from shoal._pool.values.pickling import writes_to_file

# In pickle's errors for them, where a Barrier or an Event is a Condition.
_MEETING_PLACES = re.compile("Queue|Condition|Semaphore|Connection")


class MainPickler(ForkPickler):
    """It leaves out each global that cannot cross."""

    def __init__(self, definitions: Definitions, *, is_fork: bool) -> None:
        super().__init__(definitions, {}, is_fork=is_fork)
        self.withheld: set[str] = set()
        self.meeting_places: set[str] = set()
        """Those of the withheld names through which one worker can wait for another."""
        self._seen: dict[str, Any] = {}

    def definitions(self) -> object:
        """Is unpickled as a dict of them."""
        return _Later(self._reduce_definitions)

    def _reduce_definitions(self) -> tuple[Any, ...]:
        names = self._definitions.namespace.copy()
        own = {name: value for name, value in names.items() if is_definition(value)}
        return dict, (self._globals_to_send(own),)

    def dumps(self, value: object) -> tuple[bytes, list[memoryview]]:
        while True:
            try:
                return self._dump_once(value)
            except Exception as error:
                # A definition may fail only because of a variable, so those go first.
                steps = (self._withhold(definitions=each) for each in (False, True))
                if is_interruption(error) or not any(steps):
                    raise

    def _withhold(self, *, definitions: bool) -> bool:
        before = len(self.withheld)
        refused = {
            name
            for name, value in list(self._seen.items())
            if is_definition(value) == definitions
            and name not in self.withheld
            and not self._can_copy(name, value)
        }
        self.withheld |= refused
        return len(self.withheld) > before

    def _can_copy(self, name: str, value: Any) -> bool:
        try:
            self._dump_once(value)
        except Exception as error:
            if is_interruption(error):
                raise
            if is_node_bound(error) and _MEETING_PLACES.search(str(error)):
                self.meeting_places.add(name)
            return False
        return True

    def _globals_to_send(self, used: dict[str, Any]) -> dict[str, Any]:
        self.withheld.update(name for name, value in used.items() if writes_to_file(value))
        sent = super()._globals_to_send(
            {name: used[name] for name in used if name not in self.withheld}
        )
        sent = {name: self.reference_to(value) for name, value in sent.items()}
        self._seen.update(sent)
        return sent


class _Later:
    def __init__(self, reduce: Any) -> None:
        self._reduce = reduce

    def __reduce__(self) -> Any:
        return self._reduce()
