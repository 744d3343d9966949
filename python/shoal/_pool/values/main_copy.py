"""Gives workers on other nodes what a fork would: the main module's functions and classes, with
the globals that those name. The module itself is not run again."""

from __future__ import annotations

from typing import Any, NoReturn

from shoal._pool.interrupts import is_interruption
from shoal._pool.values import module_state
from shoal._pool.values.definitions import Definitions, is_definition
from shoal._pool.values.pickling import InitializerPickler, Reduced, _arrays, writes_to_file

# These have no identity to keep.
_VALUES = (type(None), bool, int, float, complex, str, bytes, tuple, frozenset)


class MainPickler(InitializerPickler):
    """It leaves out each global that cannot cross. Unless `is_fork`, it copies no module."""

    def __init__(self, definitions: Definitions, *, is_fork: bool) -> None:
        super().__init__(definitions)
        self.withheld: set[str] = set()
        self.has_sent_shared_array = False
        self.keep_here = _refuse
        self._is_fork = is_fork
        self._seen: dict[str, Any] = {}
        self._variables = dict(module_state.variables()) if is_fork else {}
        self._homes = {
            id(value): place
            for place, value in self._variables.items()
            if type(value) not in _VALUES and not is_definition(value)
        }
        self._imported: dict[str, module_state.Place] = {}

    def modules(self) -> object:
        """Unpickling it restores the state of the program's other modules."""
        return Reduced(module_state.restore, self._variables)

    def definitions(self) -> object:
        """Is unpickled as a dict of them."""
        return _Later(self._reduce_definitions)

    def imports(self) -> object:
        """Comes last. It is unpickled as the homes of the globals that are another module's too."""
        return _Later(lambda: (dict, (self._imported.copy(),)))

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
                steps = (self._withhold_variables, self._withhold_definitions)
                if is_interruption(error) or not any(each() for each in steps):
                    raise

    def _withhold_variables(self) -> bool:
        return self._withhold_globals(definitions=False)

    def _withhold_definitions(self) -> bool:
        refused = [
            place
            for place, value in self._variables.items()
            if type(value) not in _VALUES[:-2] and not self._can_copy(place, value)
        ]
        for place in refused:
            kind = type(self._variables[place]).__qualname__
            self._variables[place] = module_state.Withheld(kind)
        self._imported.clear()
        return bool(refused) or self._withhold_globals(definitions=True)

    def _can_copy(self, place: module_state.Place, value: Any) -> bool:
        """Raises if forked workers would share it, since an import gives each node its own."""
        try:
            self._dump_once(value)
        except Exception as error:
            # multiprocessing's own objects, and mappings, have no other way to tell.
            is_common = "through inheritance" in str(error) or "mmap.mmap" in str(error)
            if is_interruption(error):
                raise
            if is_common or isinstance(error, _NodeBoundError):
                raise TypeError(f"{place} is shared between this node's processes") from error
            return False
        return True

    def _withhold_globals(self, *, definitions: bool) -> bool:
        refused = {
            name
            for name, value in list(self._seen.items())
            if is_definition(value) == definitions
            and name not in self.withheld
            and not self._can_dump(value)
        }
        self.withheld |= refused
        return bool(refused)

    def _globals_to_send(self, used: dict[str, Any]) -> dict[str, Any]:
        self.withheld.update(name for name, value in used.items() if writes_to_file(value))
        sent = super()._globals_to_send(
            {name: used[name] for name in used if name not in self.withheld}
        )
        for name, value in sent.items():
            if self._is_fork and (place := self._home_of(value)):
                self._imported[name] = place
            else:
                self._seen[name] = value
        return {name: value for name, value in sent.items() if name not in self._imported}

    def _home_of(self, value: Any) -> module_state.Place | None:
        place = self._homes.get(id(value))
        is_withheld = place is not None and type(self._variables[place]) is module_state.Withheld
        return None if is_withheld else place or module_state.find_marker(value)

    def _reduce_array(self, array: Any) -> Any:
        if _arrays().is_shared(array):
            self.has_sent_shared_array = True
        elif self._is_fork and _arrays().may_be_seen_by_a_fork(array):
            return (not array.flags.writeable and _arrays().reduce_mapped(array)) or _refuse(
                "an array in memory that only this node shares"
            )
        return super()._reduce_array(array)


class _Later:
    def __init__(self, reduce: Any) -> None:
        self._reduce = reduce

    def __reduce__(self) -> Any:
        return self._reduce()


class _NodeBoundError(TypeError):
    pass


def _refuse(what: str) -> NoReturn:
    raise _NodeBoundError(what)
