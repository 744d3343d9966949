from shoal._errors import Error, MemoryError, MismatchError, PeerError, TimeoutError
from shoal._group import Group
from shoal._setup import Environment, cpu_count, setup, world
from shoal._work import Work

__version__: str

__all__ = [
    "Environment",
    "Error",
    "Group",
    "MemoryError",
    "MismatchError",
    "PeerError",
    "TimeoutError",
    "Work",
    "cpu_count",
    "setup",
    "world",
]
