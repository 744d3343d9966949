"""The MPIs that shoal is compared with, each in the settings that may be its best."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench.common import MPICH, OPEN_MPI, ROOT

# With glibc's defaults, MPI would pay for fresh pages in its temporary buffers on every large call.
KEEP_FREED_MEMORY = {
    "GLIBC_TUNABLES": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={2**32}"
}


class Peer(NamedTuple):
    name: str
    command: list[object]
    """Starts the contest, once its arguments are added."""
    variables: dict[str, str]


def program(mpi: str) -> Path:
    return ROOT / "build/bench" / f"collectives_{mpi}"


def _installed(name: str) -> tuple[Path, dict[str, str]] | None:
    home = ROOT / "build/peers" / name
    if not (home / "debian").is_dir():
        return None
    return home, {"LD_LIBRARY_PATH": f"{home}/debian:{home}/lib", **KEEP_FREED_MEMORY}


def all_peers(ranks: int) -> Iterator[Peer]:
    """Those that `scripts/peers` could not install are left out."""
    bound = ["-n", ranks, "-bind-to", "core", program("mpich")]
    yield Peer(
        "Open MPI 4",
        [*OPEN_MPI, "-n", ranks, "--bind-to", "core", program("ompi")],
        KEEP_FREED_MEMORY,
    )
    yield Peer("MPICH 4", [*MPICH, *bound], KEEP_FREED_MEMORY)
    if found := _installed("mpich"):
        home, variables = found
        variables |= {"UCX_TLS": "self,sm", "MPIR_CVAR_CH4_NETMOD": "ucx"}
        buffers = {
            f"MPIR_CVAR_{call}_INTRANODE_BUFFER_TOTAL_SIZE": "524288"
            for call in ("REDUCE", "BCAST")
        }
        for setting in ({}, buffers, {"MPIR_CVAR_DEVICE_COLLECTIVES": "none"}):
            launch = [home / "bin/mpiexec", "-launcher", "fork", *bound]
            yield Peer("MPICH 5", launch, variables | setting)
    if found := _installed("intel"):
        home, variables = found
        variables |= {"I_MPI_ROOT": str(home), "I_MPI_FABRICS": "shm", "I_MPI_PIN_DOMAIN": "core"}
        local = ["-bootstrap", "fork", "-localhost", "127.0.0.1"]
        for setting in ({}, {"I_MPI_SHM": "bdw_avx2"}):
            launch = [home / "bin/mpiexec.hydra", *local, "-n", ranks, program("mpich")]
            yield Peer("Intel MPI", launch, variables | setting)
