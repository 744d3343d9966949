"""A map on several nodes goes on while workers and whole nodes are struck.

SHOAL_TEST_FAULTS and SHOAL_TEST_SEED set the number of rounds and the first seed.
"""

import os

import pytest

from jobs import SHOAL, run
from nodes import across, by_hand, open_mpi

FAULTS = ["workers", "kill", "freeze", "silence"]
ROUNDS = int(os.environ.get("SHOAL_TEST_FAULTS", 0))
FIRST_SEED = int(os.environ.get("SHOAL_TEST_SEED", 0))
CASES = [(open_mpi, "workers", 0), (by_hand, "kill", 0), (open_mpi, "silence", 1)]
if ROUNDS:
    CASES = [(by_hand, fault, retries) for fault in FAULTS for retries in (0, 1)]
    CASES += [(open_mpi, fault, retries) for fault in FAULTS[::3] for retries in (0, 1)]

PROGRAM = """
    import contextlib, random, socket, subprocess, threading, numpy as np, shoal
    fault, retries, seed, path = sys.argv[1:]
    retries, dice = int(retries), random.Random(seed)
    count, cost, size = dice.choice([(40_000, 0, 0), (600, 0.002, 0), (100, 0.002, 100_000)])
    chunksize, method = dice.choice([None, None, 7]), dice.choice(["map", "imap"])
    with open(path, "wb") as file:
        file.truncate(count)

    def work(x, opened=[]):
        opened or opened.append(memoryview(np.memmap(path, "u1")))
        opened[0][x] += 1
        cost and time.sleep(cost)
        return np.full(size, x) if size else x

    def parent_of(pid):
        with open(f"/proc/{pid}/stat") as file:
            return int(file.read().rpartition(")")[2].split()[1])

    def place(_):
        time.sleep(0.01)
        return socket.gethostname(), os.getppid()

    def strike(server):
        leader, port = parent_of(server), "/usr/sbin/ip -netns switch link set node1".split()
        time.sleep(dice.uniform(0, 0.2))
        if fault == "workers":
            for _ in range(10):
                with contextlib.suppress(OSError, IndexError):
                    children = subprocess.getoutput(f"ps -o pid= --ppid {server}").split()
                    os.kill(int(dice.choice(children)), signal.SIGKILL)
                time.sleep(dice.uniform(0, 0.1))
        elif fault == "kill":
            os.kill(leader, signal.SIGKILL)
        elif fault == "freeze":
            os.kill(leader, signal.SIGSTOP)
            time.sleep(4)
            os.kill(leader, signal.SIGCONT)
        else:
            subprocess.run([*port, "nomaster"])
            time.sleep(4)
            subprocess.run([*port, "master", "switch"])

    lost = 0
    with shoal.Pool(6, retries=retries) as pool:
        servers = {}
        while len(servers) < 3:
            servers.update(pool.map(place, range(12)))
        striker = threading.Thread(target=strike, args=(servers["node1"],))
        striker.start()
        while striker.is_alive():
            runs = np.memmap(path, "u1")
            runs[:] = 0
            results = getattr(pool, method)(work, range(count), chunksize, return_exceptions=True)
            failed = []
            for x, result in enumerate(results):
                if isinstance(result, shoal.WorkerError):
                    assert (result.index, "node1" in str(result)) == (x, True), result
                    failed.append(x)
                else:
                    assert np.all(result == x)
            assert x == count - 1
            lost += len(failed)
            if fault == "workers" or not lost + retries:
                assert np.delete(runs, failed).min() >= 1 and runs.max() <= 1 + retries
        if fault == "workers":
            assert lost <= 10
        else:
            assert not (retries and lost)
            assert {node for node, _ in pool.map(place, range(40))} == {"node0", "node2"}
    with shoal.Pool() as pool:
        assert pool.map(abs, range(99)) == list(range(99))
        say("finished on", len(set(pool.schedule().nodes)))
"""


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + max(ROUNDS, 1)))
@pytest.mark.parametrize(("launcher", "fault", "retries"), CASES)
def test_a_fault_fails_only_what_it_struck(script, tmp_path, launcher, fault, retries, seed):
    program = (script(PROGRAM), fault, retries, f"{seed}{fault}{retries}", tmp_path / "runs")
    result = run(*across(launcher, 3, 3, SHOAL, "pool", "--node-timeout", 2, *program))
    assert result.stdout == f"finished on {3 if fault == 'workers' else 2}\n", result.stderr
    assert "Traceback" not in result.stderr
    assert fault == "workers" or "node node1 " in result.stderr
    if fault == "workers" or (launcher is by_hand and fault != "kill"):
        assert result.returncode == 0, result.stderr


def test_a_launcher_that_ends_the_job_for_a_lost_node_names_it(script):
    program = script("""
        import socket, shoal
        def work(_):
            if socket.gethostname() == "node1":
                with open(f"/proc/{os.getppid()}/stat") as file:
                    os.kill(int(file.read().rpartition(")")[2].split()[1]), signal.SIGKILL)
            time.sleep(600)
        with shoal.Pool(2) as pool:
            pool.map(work, range(4))
    """)
    result = run(*across(open_mpi, 2, 2, SHOAL, "pool", program))
    assert result.returncode != 0
    assert "node1" in result.stdout + result.stderr
