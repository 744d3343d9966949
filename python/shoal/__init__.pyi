from shoal import ops as ops
from shoal._errors import Error, MismatchError, PeerError, WorkerError
from shoal._errors import MemoryError as MemoryError
from shoal._errors import TimeoutError as TimeoutError
from shoal._grad_sync import GradStats, GradSync
from shoal._group import Group
from shoal._mpi import from_mpi
from shoal._named_groups import create_group, get_group
from shoal._overhead import Overhead
from shoal._picture import Picture
from shoal._pool.arrays import shared_array
from shoal._pool.executor import ProcessPoolExecutor
from shoal._pool.pool import Pool
from shoal._schedule import Schedule, plan
from shoal._setup import Environment, cpu_count, setup, world
from shoal._tiles.tiled import tiled
from shoal._trace import trace
from shoal._work import Work

__version__: str

__all__ = [
    "Environment",
    "Error",
    "GradStats",
    "GradSync",
    "Group",
    "MismatchError",
    "Overhead",
    "PeerError",
    "Picture",
    "Pool",
    "ProcessPoolExecutor",
    "Schedule",
    "Work",
    "WorkerError",
    "cpu_count",
    "create_group",
    "from_mpi",
    "get_group",
    "plan",
    "setup",
    "shared_array",
    "tiled",
    "trace",
    "world",
]
