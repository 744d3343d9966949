"""The costs that docs/cluster.md gives, against what a job on that many nodes really sends."""

import json
import os
import re
import sys

import pytest

from jobs import ROOT, output_of
from nodes import across, open_mpi

PROGRAM = """
    import ctypes, json, numpy as np, shoal
    g, library = shoal.world(), ctypes.CDLL(None)

    def counters():
        words = next(each for each in open("/proc/net/dev") if "eth0" in each).split()
        return np.array([int(words[1]), int(words[9])])

    def most_bytes(call):
        call()  # The first makes connections.
        g.barrier()
        before = counters()
        g.barrier()
        call()
        g.barrier()
        return g.all_reduce(counters() - before, "max").max()

    def rounds(call):  # A leader sends one message in each.
        before = library.messages_sent()
        call()
        return g.all_reduce(library.messages_sent() - before, "max")

    def calls_on(x):
        part = x[: len(x) // g.size]
        return {
            "broadcast": lambda: g.broadcast(x),
            "all_reduce": lambda: g.all_reduce(x),
            "reduce": lambda: g.reduce(x),
            "reduce_scatter": lambda: g.reduce_scatter(x),
            "all_gather": lambda: g.all_gather(part),
        }

    large, small = np.zeros(1 << 21, "f4"), np.zeros(g.size, "f4")
    straight = {"gather": lambda: g.gather(large[: len(large) // g.size])}
    straight["scatter"] = lambda: g.scatter(large if g.rank == 0 else None)
    straight["all_to_all"] = lambda: g.all_to_all(large)
    straight |= calls_on(large)
    times = {name: most_bytes(call) / large.nbytes for name, call in straight.items()}
    trips = {name: rounds(call) for name, call in calls_on(small).items()}
    trips["barrier"] = rounds(g.barrier)
    if g.rank == 0:
        say(json.dumps([times, trips]))
"""


def documented(nodes):
    """For each large call, its bytes as a multiple of B. Also the rounds of a small call."""
    text = (ROOT / "docs/cluster.md").read_text()
    times, rounds = {}, None
    for row in re.findall(r"^\|.*\d rounds.*\|$", text, re.M):
        names, *_, for_8, for_64 = row.strip("|").split("|")
        cell = {8: for_8, 64: for_64}[nodes]
        if "small call" in names:
            rounds = int(cell.split()[0])
        elif factor := re.search(r"([\d.]+) \u00d7 B", cell):
            times |= dict.fromkeys(re.findall(r"`(\w+)`", names), float(factor[1]))
    times["all_to_all"] /= 64  # The page's nodes have that many ranks.
    return times, rounds


@pytest.mark.parametrize("nodes", [8, 64] if "SHOAL_TEST_FAULTS" in os.environ else [8])
def test_the_manuals_costs_are_those_of_a_real_run(script, nodes):
    counted = ["env", f"LD_PRELOAD={ROOT}/build/tests/cpp/libstrict_mpi.so"]
    out = output_of(*across(open_mpi, nodes, nodes, *counted, sys.executable, script(PROGRAM)))
    (times, trips), (expected, rounds) = json.loads(out), documented(nodes)
    assert times == pytest.approx({name: expected[name] for name in times}, rel=0.08)
    assert set(trips.values()) == {rounds}
