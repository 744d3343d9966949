"""What setup() returns."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True, kw_only=True)
class Environment:
    """This process's place in its job."""

    __module__ = "shoal"

    rank: int
    world_size: int
    local_rank: int
    """Among the ranks on this node."""
    local_size: int
    node: int
    node_count: int
    launcher: Literal["none", "shoal", "pytorch", "mpi", "slurm"]
    threads: int
    """How many this process may use."""
    timestamp: str
    """When rank 0 set up, such as "20261225_041500". The same on all ranks."""
