"""Ranks on real transports make random calls and check every result, until a fault strikes."""

import os
import random
import sys

import pytest

from jobs import run
from nodes import across, by_hand, mpich, open_mpi

FAULTS = ["kill", "stop_and_kill", "pause", "freeze", "silence"]
# MPICH's packets go round the link.
CASES = [(each, fault) for each in (open_mpi, by_hand) for fault in FAULTS]
CASES += [(mpich, fault) for fault in FAULTS[:-1]]
ROUNDS = int(os.environ.get("SHOAL_TEST_FAULTS", 0))
FIRST_SEED = int(os.environ.get("SHOAL_TEST_SEED", 0))
if not ROUNDS:
    CASES = [(open_mpi, "silence"), (by_hand, "freeze"), (by_hand, "stop_and_kill")]

PROGRAM = """
    import random, socket, subprocess, numpy as np, shoal
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    fault, dice = sys.argv[1], random.Random(sys.argv[2])
    world = shoal.world()
    timeout = 1.5 if fault in ("freeze", "silence") else 60.0
    g = shoal.Group(world._core.subgroup(list(range(world.size)), "brief", timeout))
    port = f"/usr/sbin/ip -netns switch link set {socket.gethostname()}"
    strike = {
        "kill": f"kill -KILL {os.getpid()}",
        "stop_and_kill": f"kill -STOP {os.getpid()}; sleep 0.5; kill -KILL {os.getpid()}",
        "pause": f"kill -STOP {os.getpid()}; sleep 0.3; kill -CONT {os.getpid()}",
        "freeze": f"kill -STOP {os.getpid()}; sleep 6; kill -CONT {os.getpid()}",
        "silence": f"{port} nomaster; sleep 6; {port} master switch",
    }[fault]
    victim, delay, striker = dice.randrange(g.size), dice.uniform(0, 0.5), None
    if g.rank == victim:
        striker = subprocess.Popen(f"sleep {delay:.3f}; {strike}", shell=True)
    total, ranks = sum(range(g.size)), np.arange(g.size)

    def call(x, step, root):
        match dice.randrange(7):
            case 0: return g.all_reduce(x), total + step * g.size
            case 1: return g.all_reduce(x, "max", async_op=True).wait(), g.size - 1 + step
            case 2: return g.broadcast(x, root), root + step
            case 3: return g.reduce_scatter(x), total + step * g.size
            case 4: return g.all_gather(x).reshape(g.size, -1).T, ranks + step
            case 5: return g.all_to_all(x).reshape(g.size, -1).T, ranks + step
        y, left = np.empty_like(x), (g.rank - 1) % g.size
        g.sendrecv(x, (g.rank + 1) % g.size, y, left)
        return y, left + step

    step = 0
    try:
        while not g.broadcast_object(fault == "pause" and striker and striker.poll() == 0, victim):
            step += 1
            x = np.full(g.size * int(2 ** dice.uniform(0, 19)), g.rank + step, "f4")
            result, expected = call(x, step, dice.randrange(g.size))
            if not (result == expected).all():
                say("wrong")
        say("finished")
    except shoal.Error as error:
        x[:] = -1  # A transfer that is left over must not pass this on.
        say(type(error).__name__)
    striker and striker.wait()
"""


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + max(ROUNDS, 1)))
@pytest.mark.parametrize(("launcher", "fault"), CASES)
def test_a_fault_between_nodes_gives_neither_a_hang_nor_a_wrong_result(
    script, launcher, fault, seed
):
    ranks, nodes = random.Random(f"{seed}{fault}").choice([(2, 2), (3, 2), (3, 3), (4, 2)])
    result = run(*across(launcher, ranks, nodes, sys.executable, script(PROGRAM), fault, seed))
    outcomes = result.stdout.split()
    assert "wrong" not in outcomes
    assert "Traceback" not in result.stderr
    if fault == "pause":
        assert (outcomes, result.returncode) == (["finished"] * ranks, 0), result.stderr
    elif fault.endswith("kill"):
        assert result.returncode != 0
        assert launcher is not by_hand or outcomes == ["PeerError"] * (ranks - 1)
    else:
        assert "TimeoutError" in outcomes, result.stderr
        assert launcher is not by_hand or len(outcomes) == ranks
