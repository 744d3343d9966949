"""The first rank runs the program, and one on each other node serves its pools."""

from __future__ import annotations

import os
import signal
import socket
import sys
import time
from typing import Any

from shoal import _core
from shoal._base import exit as _exit
from shoal._comm.group import Group
from shoal._job.setup import join_unseen
from shoal._nodes import program
from shoal._pool import nodes, start
from shoal._pool.process import signals

# The program may be held in a debugger, say. Its loss ends the job, so nothing waits for this.
_PATIENCE_WITH_PROGRAM = 10
_IDLE_INTERVAL = 0.05
# As in the core's Agent::Ending.
_ALL_LASTED, _A_NODE_WAS_LOST, _PROGRAM_WAS_LOST = range(3)


class _Job:
    def __init__(self, world: Group) -> None:
        self.world = world
        node = Group(_core.node_of(world._core))
        self.is_leader = node.rank == 0
        self._ending: Any = _core.NodeArray(node._core, 1).bytes()
        """One more than the ending, once the leader knows that."""
        pids, masks = zip(
            *node.all_gather_object((os.getpid(), os.sched_getaffinity(0))), strict=True
        )
        self._leaders_pid = pids[0]
        own = (
            (world.rank, socket.gethostname(), _take_cpus(set().union(*masks)))
            if self.is_leader
            else None
        )
        self.leaders = [each for each in world.all_gather_object(own) if each]

    def wait_for_leader(self) -> int:
        while not self._ending[0] and os.path.exists(f"/proc/{self._leaders_pid}"):
            time.sleep(_IDLE_INTERVAL)
        # Without its leader, this node is the one that was lost.
        return int(self._ending[0]) - 1 if self._ending[0] else _A_NODE_WAS_LOST

    def end(self, ending: int) -> None:
        """Whatever the program's status is, so that the launcher need not kill anybody."""
        if self.is_leader:
            self._ending[0] = ending + 1
        _core.end_network(self.world._core, ending == _ALL_LASTED)


def _take_cpus(cpus: set[int]) -> int:
    """A launcher may have bound each rank to a part of the node. The leader works for all."""
    os.sched_setaffinity(0, cpus)
    count = _core.cpu_count()
    if (given := os.environ.get("SLURM_CPUS_ON_NODE", "")).isdecimal():
        count = max(min(count, int(given)), 1)
    os.environ["SHOAL_CPU_SHARE"] = str(count)
    return count


def _lead(job: _Job, timeout: float) -> None:
    head = _core.PoolHead(job.world._core, job.leaders, timeout) if len(job.leaders) > 1 else None
    nodes.use(head)
    pid = os.getpid()

    def end() -> None:
        if os.getpid() == pid:
            job.end(_ALL_LASTED if head is None or head.leave() else _A_NODE_WAS_LOST)

    _exit.on_exit(_exit.Stage.NODES, end)


def _serve(job: _Job, timeout: float) -> int:
    own = [rank for rank, _, _ in job.leaders].index(job.world.rank)
    agent = _core.PoolAgent(job.world._core, job.leaders, own, _PATIENCE_WITH_PROGRAM * timeout)
    while engine := agent.next_engine():
        start.fork(engine, None)
        del engine
    if agent.ending() == _PROGRAM_WAS_LOST:
        first, here = job.leaders[0][1], job.leaders[own][1]
        print(f"shoal: {here} has lost the program, which ran on {first}.", file=sys.stderr)
    return agent.ending()


def main() -> None:
    """The command passes the timeout for a node, the trace's path or nothing, and the program."""
    del vars(sys.modules["__main__"])["sys"]
    timeout, trace, *words = sys.argv[1:]
    if (world := join_unseen()) is not None:
        signals.drop_libraries_handlers()
        job = _Job(world)
        if world.rank > 0:
            # It is for the program to decide what Ctrl-C ends. Unlike SIG_IGN, workers drop this.
            signal.signal(signal.SIGINT, lambda *_: None)
            ending = _serve(job, float(timeout)) if job.is_leader else job.wait_for_leader()
            job.end(ending)
            sys.exit(1 if ending == _PROGRAM_WAS_LOST else 0)
        _lead(job, float(timeout))
    program.run(words, trace)
