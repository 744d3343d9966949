"""A Slurm cluster of one node, in namespaces of its own."""

import contextlib
import os
import signal
import subprocess

from jobs import Job, cannot_run, require, wait_for

CONFIG = """\
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName=localhost CPUs=8
PartitionName=all Nodes=localhost Default=YES
"""

# The daemons need an address that is not loopback. This one leads nowhere.
START = """
set -e
hostname localhost
ip link set lo up
ip link add near type veth peer name far
ip address add 192.0.2.1/24 dev near
ip link set near up
ip link set far up
head -c 128 /dev/urandom > munge.key
chmod 600 munge.key
munged --foreground --force --key-file=munge.key --socket=$PWD/munge.socket \\
  --pid-file=munge.pid --seed-file=munge.seed &
until [ -S munge.socket ]; do sleep 0.05; done
slurmctld -D -c &
slurmd -D -N localhost &
echo started
wait
"""


@contextlib.contextmanager
def cluster(home):
    """Yields the words that go before a Slurm command."""
    for program in ("munged", "slurmctld", "slurmd", "srun", "ip", "unshare", "nsenter"):
        require(program)
    if os.geteuid() != 0:
        cannot_run("starting Slurm needs root")
    config = home / "slurm.conf"
    config.write_text(CONFIG.format(home=home))
    env = {"SLURM_CONF": str(config), "PATH": os.environ["PATH"] + ":/usr/sbin"}
    with (
        open(home / "daemons.log", "w") as log,
        Job("unshare", "--net", "--uts", "sh", "-c", START, env=env, cwd=home, stderr=log) as job,
    ):
        job.read_lines(1)
        inside = [
            "nsenter",
            "--net",
            "--uts",
            f"--target={job.process.pid}",
            "env",
            f"SLURM_CONF={config}",
        ]

        def is_idle():
            return (
                b"idle\n" in subprocess.run([*inside, "sinfo", "-ho%T"], capture_output=True).stdout
            )

        try:
            wait_for(is_idle, f"Slurm to start; see {log.name}")
            yield inside
        finally:
            os.killpg(job.process.pid, signal.SIGKILL)
