"""Gives workers on other nodes what a fork would: the main module's functions and classes, with
the globals that those name. The module itself is not run again."""

from __future__ import annotations

from typing import Any, NoReturn

from shoal._pool.interrupts import is_interruption
from shoal._pool.values.definitions import Definitions, is_definition
from shoal._pool.values.pickling import InitializerPickler, writes_to_file


class MainPickler(InitializerPickler):
    """It leaves out each global that cannot cross."""

    def __init__(self, definitions: Definitions) -> None:
        super().__init__(definitions)
        self.withheld: set[str] = set()
        self._seen: dict[str, Any] = {}
        self.keep_here = _refuse

    def definitions(self) -> object:
        """Is unpickled as a dict of them."""
        return _Definitions(self)

    def dumps(self, value: object) -> tuple[bytes, list[memoryview]]:
        while True:
            try:
                return self._dump_once(value)
            except Exception as error:
                # A definition may fail only because of a variable, so those go first.
                if is_interruption(error) or not (self._withhold(False) or self._withhold(True)):
                    raise

    def _withhold(self, definitions: bool) -> bool:
        suspects = [each for each in self._seen.items() if is_definition(each[1]) == definitions]
        refused = {
            name
            for name, value in suspects
            if name not in self.withheld and not self._can_dump(value)
        }
        self.withheld |= refused
        return bool(refused)

    def _globals_to_send(self, used: dict[str, Any]) -> dict[str, Any]:
        self.withheld.update(name for name, value in used.items() if writes_to_file(value))
        sent = super()._globals_to_send(
            {name: used[name] for name in used if name not in self.withheld}
        )
        self._seen.update(sent)
        return sent


class _Definitions:
    def __init__(self, pickler: MainPickler) -> None:
        self._pickler = pickler

    def __reduce__(self) -> tuple[Any, ...]:
        names = self._pickler._definitions.namespace.copy()
        own = {name: value for name, value in names.items() if is_definition(value)}
        return dict, (self._pickler._globals_to_send(own),)


def _refuse(what: str) -> NoReturn:
    raise TypeError(what)
