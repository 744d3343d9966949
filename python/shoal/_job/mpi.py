"""Groups from MPI's communicators."""

from typing import Any

from shoal import _core
from shoal._comm.group import Group


def from_mpi(comm: Any, *, timeout: float = _core.default_timeout) -> Group:
    """Collective on `comm`, from mpi4py. Returns a group of its processes, with their ranks in it.

    `comm` may be freed at any time. The group works until MPI is finalised. `timeout` bounds its
    waits, in seconds.
    """
    if not (hasattr(comm, "py2f") and hasattr(comm, "Get_rank") and hasattr(comm, "Barrier")):
        raise TypeError(f"from_mpi: expected a communicator of mpi4py, not {type(comm).__name__}.")
    return Group(_core.from_mpi(comm.py2f(), float(timeout)))
