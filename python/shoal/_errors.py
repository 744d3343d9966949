"""shoal's errors. The core raises them by name."""

import builtins
import multiprocessing


class Error(RuntimeError):
    """The base of shoal's errors.

    A bad argument is a TypeError or ValueError instead: it is raised before anything is sent, and
    leaves the group usable.
    """

    __module__ = "shoal"


class MismatchError(Error):
    """Ranks made different calls. Breaks the group."""

    __module__ = "shoal"


class PeerError(Error):
    """A rank died, left or gave up while others needed it. Breaks the group."""

    __module__ = "shoal"

    def __init__(self, message: str, rank: int) -> None:
        super().__init__(message)
        self.rank = rank
        """The lost rank, within the group whose call raised."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.args[0], self.rank), self.__dict__


class TimeoutError(Error, builtins.TimeoutError, multiprocessing.TimeoutError):
    """A wait passed its deadline. Breaks a group, but not a pool."""

    __module__ = "shoal"


class WorkerError(Error):
    """An item of a pool took its worker with it, or its own error cannot be raised here."""

    __module__ = "shoal"

    def __init__(self, message: str, index: int) -> None:
        super().__init__(message)
        self.index = index
        """The item's position in the input."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.args[0], self.index), self.__dict__


class MemoryError(Error, builtins.MemoryError):
    """Shared memory was refused. `empty` and `share` raise it on all ranks, and can be retried."""

    __module__ = "shoal"
