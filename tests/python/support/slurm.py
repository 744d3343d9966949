"""A Slurm cluster of two made-up nodes."""

import contextlib
import os
import signal
import subprocess

import nodes
from jobs import Job, cannot_run, require, wait_for

OVER_TCP = ["OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,tcp"]
CONFIG = """\
ClusterName=test
SlurmctldHost=node0(192.0.2.1)
SlurmUser=root
AuthInfo=socket={home}/run/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/run
TmpFS={home}/run
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName=node0 NodeAddr=192.0.2.1 CPUs=8
NodeName=node1 NodeAddr=192.0.2.2 CPUs=8
PartitionName=one Nodes=node0 Default=YES
PartitionName=two Nodes=node[0-1]
"""

# Each node needs a munged of its own, since one accepts a credential only once.
START = """
set -e
head -c 128 /dev/urandom > munge.key
chmod 600 munge.key
mkdir run
munge='munged --foreground --force --key-file=munge.key --socket=$PWD/run/munge.socket \\
  --pid-file=run/munge.pid --seed-file=run/munge.seed &
  until [ -S run/munge.socket ]; do sleep 0.05; done'
eval "$munge"
slurmctld -D -c &
slurmd -D &
"$0" node1 "mount -t tmpfs none run; $munge; slurmd -D" &
echo started
wait
"""


@contextlib.contextmanager
def cluster(home):
    """Yields the words that go before a Slurm command. Only the partition "two" has both nodes."""
    for program in ("munged", "slurmctld", "slurmd", "srun"):
        require(program)
    if os.geteuid() != 0:
        cannot_run("starting Slurm needs root")
    config = home / "slurm.conf"
    config.write_text(CONFIG.format(home=home))
    start = [*nodes.cluster(2), f"SLURM_CONF={config}", "sh", "-c", START, nodes.ON_NODE]
    with open(home / "daemons.log", "w") as log, Job(*start, cwd=home, stderr=log) as job:
        job.read_lines(1)
        inside = [
            *f"nsenter --net --uts --target={job.process.pid} env".split(),
            f"SLURM_CONF={config}",
        ]

        def is_idle():
            states = subprocess.run([*inside, "sinfo", "-ho%T"], capture_output=True).stdout
            return states == b"idle\n"

        try:
            wait_for(is_idle, f"Slurm to start; see {log.name}")
            yield inside
        finally:
            os.killpg(job.process.pid, signal.SIGKILL)


def srun_on_two_nodes(inside, mpi):
    """Three ranks, dealt in turn."""
    return [*inside, *OVER_TCP, *f"srun -p two -N 2 -n 3 -m cyclic --mpi={mpi}".split()]
