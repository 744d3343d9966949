"""Jobs on several nodes, over real MPI and real Gloo."""

import importlib
import os
import sys

import pytest

import jobs
from jobs import output_of, run
from nodes import across, by_hand, mpich, open_mpi, torchrun

GROUP_SUITES = ["test_group", "test_properties", "test_failures", "test_grad_sync"]
TORCH_SUITES = [
    "test_backend_interface",
    "test_tensors",
    "test_ops",
    "test_backend",
    "test_data_parallel",
]
TORCH_SUITES += ["test_data_parallel_changes", "test_data_parallel_holders"]


@pytest.mark.parametrize(("ranks", "nodes"), [(2, 2), (3, 2), (3, 3), (4, 3)])
@pytest.mark.parametrize("launcher", [open_mpi, mpich, torchrun])
def test_the_suites_of_one_node_pass_unchanged(launcher, ranks, nodes):
    with_torch = launcher is torchrun and (ranks, nodes) != (3, 3)
    targets = [
        f"{module}:{name}"
        for module in GROUP_SUITES + TORCH_SUITES * with_torch
        for name, test in vars(importlib.import_module(module)).items()
        if name.startswith("test_") and ranks in getattr(test, "counts", ())
    ]
    assert targets
    out = output_of(*across(launcher, ranks, nodes, sys.executable, jobs.__file__, *targets))
    assert out.count("passed") == ranks * len(targets)


@pytest.mark.parametrize("launcher", [open_mpi, by_hand])
def test_a_payload_enters_a_node_once(script, launcher):
    program = script("""
        import numpy as np, shoal
        g = shoal.world()
        x = np.ones(1 << 22, "f4")
        def received():
            g.barrier()
            line = next(each for each in open("/proc/net/dev") if "eth0" in each)
            count = int(line.split()[1])
            g.barrier()
            return count
        for call, on_roots_node, elsewhere in [
            (lambda: g.broadcast(x, 2), 0, 1),
            (lambda: g.share(x if g.rank == 2 else None, 2), 0, 1),
            (lambda: g.all_reduce(x), 1, 1),
            (lambda: g.reduce(x, 2), 1, 0.5),
            (lambda: g.reduce_scatter(x), 0.5, 0.5),
            (lambda: g.all_gather(x[: 1 << 20]), 0.5, 0.5),
        ]:
            before = received()
            call()
            times = (received() - before) / x.nbytes
            assert -0.001 < times - (elsewhere if g.rank % 2 else on_roots_node) < 0.05, times
    """)
    output_of(*across(launcher, 4, 2, sys.executable, program))


UNTIL_IT_FAILS = """
    import subprocess, numpy as np, shoal
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    g = shoal.Group(shoal.world()._core.subgroup([0, 1, 2, 3], "brief", 4.0))  # In seconds.
    try:
        for step in range(1000):
            if step == 3 and g.rank == 3:
                {fault}
            g.all_reduce(np.ones(500_000))
    except shoal.Error as error:
        say(g.rank, type(error).__name__, getattr(error, "rank", None))
        raise
"""


@pytest.mark.parametrize("launcher", [open_mpi, mpich, by_hand])
@pytest.mark.parametrize(
    ("fault", "ranks", "outcome"),
    [
        ("g.barrier()", [0, 1, 2, 3], "MismatchError None"),
        ("sys.exit()", [0, 1, 2], "PeerError 3"),
        ("time.sleep(7); sys.exit()", [0, 1, 2], "TimeoutError None"),
    ],
    ids=["mismatch", "exit", "absence"],
)
def test_a_fault_on_one_node_is_raised_on_all(script, launcher, fault, ranks, outcome):
    # Once one rank has exited with an error, MPI's launchers end the rest.
    source = UNTIL_IT_FAILS.format(fault=fault).replace("raise\n", "pass\n")
    out = output_of(*across(launcher, 4, 2, sys.executable, script(source)))
    assert sorted(out.splitlines()) == [f"{rank} {outcome}" for rank in ranks]


@pytest.mark.parametrize("launcher", [open_mpi, mpich, by_hand])
@pytest.mark.parametrize("nodes", [2, 4])
def test_a_killed_rank_ends_the_job(script, launcher, nodes):
    program = script(UNTIL_IT_FAILS.format(fault="os.kill(os.getpid(), signal.SIGKILL)"))
    result = run(*across(launcher, 4, nodes, sys.executable, program))
    assert result.returncode != 0
    if launcher is by_hand:
        assert sorted(result.stdout.splitlines()) == [f"{rank} PeerError 3" for rank in range(3)]


def test_a_lost_link_ends_a_job_on_gloo_at_the_deadline(script):
    program = script(UNTIL_IT_FAILS.format(fault="os.system('ip link set eth0 down')"))
    result = run(*across(by_hand, 4, 2, sys.executable, program))
    assert result.returncode != 0
    assert sorted(result.stdout.splitlines()) == [f"{rank} TimeoutError None" for rank in range(4)]


def test_gloo_leaves_nothing_behind_and_can_start_again(script):
    program = script("""
        import torch, torch.distributed as dist
        held = lambda: [len(os.listdir(f"/proc/self/{each}")) for each in ("task", "fd")]
        import shoal.torch
        dist.TCPStore("127.0.0.1", 0, 1, True)  # The first server's libuv keeps a pipe for good.
        first = held()
        for port in range(29500, 29504):
            os.environ["MASTER_PORT"] = str(port)
            dist.init_process_group("shoal")
            dist.all_reduce(torch.ones(1 << 19))
            dist.destroy_process_group()
        while held() != first:
            time.sleep(0.05)
    """)
    output_of(*across(by_hand, 2, 2, sys.executable, program))


@pytest.mark.parametrize("own", [os.SCHED_OTHER, os.SCHED_BATCH])
def test_gloos_thread_does_not_preempt_and_the_program_keeps_its_policy(script, own):
    program = script(f"""
        import pathlib, torch.distributed, shoal
        os.sched_setscheduler(0, {own}, os.sched_param(0))
        shoal.world().barrier()
        tasks = pathlib.Path("/proc/self/task").iterdir()
        [loop] = [each for each in tasks if (each / "comm").read_text() == "gloo_tcp_loop\\n"]
        say(os.sched_getscheduler(0), os.sched_getscheduler(int(loop.name)))
    """)
    out = output_of(*across(by_hand, 2, 2, sys.executable, program))
    assert out.splitlines() == [f"{own} {os.SCHED_BATCH}"] * 2


def test_a_rank_that_has_done_its_part_may_end_while_its_peer_is_busy(script):
    program = script("""
        import ctypes, numpy as np, shoal
        g = shoal.world()
        pair = g.split(g.rank // 2)
        if g.rank == 0:
            ctypes.PyDLL(None).sleep(7)  # It holds the GIL, as a long call into C may.
        for tag in range(40):
            if g.rank == 2:
                g.send(np.ones(1), 0, tag)
            elif g.rank == 0:
                g.recv(np.ones(1), 2, tag)
        say(pair.broadcast(np.full(1 << 19, g.rank), pair.size - 1).max())
        if g.rank == 1:
            os._exit(0)
    """)
    assert sorted(output_of(*across(by_hand, 3, 3, sys.executable, program)).split()) == list("112")
