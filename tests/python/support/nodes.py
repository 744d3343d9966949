"""Starts jobs on the made-up clusters of scripts/nodes."""

import functools
import shlex
import subprocess

from jobs import ROOT, cannot_run, require

NODES = ROOT / "scripts/nodes"
ON_NODE = ROOT / "scripts/on-node"


@functools.cache
def cluster(count, rate="full"):
    """The words that run the command that follows on the first node."""
    require("ip")
    trial = subprocess.run([NODES, "1", rate, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        cannot_run(f"cannot make network namespaces: {trial.stderr}")
    return [NODES, count, rate, "env", "GLOO_SOCKET_IFNAME=eth0"]


def quoted(*words):
    return shlex.join(map(str, words))


def side_by_side(commands):
    """Runs pairs of a node and its words. Fails if one does, but only once all have ended."""
    starts = [f"{quoted(ON_NODE, f'node{node}', quoted(*words))} &" for node, words in commands]
    wait = "status=0; for job in $(jobs -p); do wait $job || status=1; done; exit $status"
    return ["bash", "-c", "\n".join([*starts, wait])]


def open_mpi(ranks, nodes, command):
    settings = dict(
        plm_rsh_agent=ON_NODE, pml="ob1", btl="self,vader,tcp", btl_tcp_if_include="eth0"
    )
    hosts = ",".join(f"node{node}:{ranks}" for node in range(nodes))
    return [
        require("mpirun.openmpi"),
        *(word for pair in settings.items() for word in ("--mca", *pair)),
        *f"--allow-run-as-root --bind-to none --map-by node --host {hosts} -n {ranks}".split(),
        *command,
    ]


def mpich(ranks, nodes, command):
    """Its UCX goes round the link. Held to TCP, even a plain MPI program can hang at its end."""
    hosts = ",".join(f"node{node}" for node in range(nodes))
    return [
        *(require("mpiexec.mpich"), "-launcher", "ssh", "-launcher-exec", ON_NODE),
        *f"-iface eth0 -hosts {hosts} -n {ranks}".split(),
        *command,
    ]


def torchrun(ranks, nodes, command):
    def words(node):
        options = f"--nnodes {nodes} --node-rank {node} --master-addr node0 --no-python"
        own = len(range(node, ranks, nodes))
        return [require("torchrun"), *options.split(), "--nproc-per-node", own, *command]

    return side_by_side((node, words(node)) for node in range(nodes))


def by_hand(ranks, nodes, command):
    """Nothing watches over these ranks, so what happens after a failure is shoal's doing."""
    common = f"env MASTER_ADDR=node0 MASTER_PORT=29500 WORLD_SIZE={ranks}".split()
    return side_by_side(
        (rank % nodes, [*common, f"RANK={rank}", *command]) for rank in range(ranks)
    )


def across(launcher, ranks, nodes, *command):
    """The words of a whole job. Ranks are dealt in turn, except that torchrun's are in blocks."""
    # Each node believes that it has all CPUs to itself.
    return [*cluster(nodes), "OMP_NUM_THREADS=1", *launcher(ranks, nodes, command)]
