from shoal import ops as ops
from shoal._comm.group import NO_RANK, Group
from shoal._comm.work import Work, wait_all
from shoal._errors import Error, MismatchError, PeerError, WorkerError
from shoal._errors import MemoryError as MemoryError
from shoal._errors import TimeoutError as TimeoutError
from shoal._job.environment import Environment
from shoal._job.grad_sync import GradStats, GradSync
from shoal._job.mpi import from_mpi
from shoal._job.named_groups import create_group, get_group
from shoal._job.setup import cpu_count, setup, world
from shoal._plan.overhead import Overhead
from shoal._plan.plan import plan
from shoal._pool.executor import ProcessPoolExecutor
from shoal._pool.pool import Pool
from shoal._pool.values.arrays import shared_array
from shoal._schedule.picture import Picture
from shoal._schedule.schedule import Schedule
from shoal._tiles.tiled import tiled
from shoal._trace import trace

__version__: str

__all__ = [
    "NO_RANK",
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
    "wait_all",
    "world",
]
