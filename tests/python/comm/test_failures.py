"""Failures as a Python program meets them."""

import multiprocessing
import os
import pickle
import signal

import numpy as np
import pytest

import shoal
from jobs import SHOAL, Job, on_ranks, run


def test_errors_fit_the_standard_ones_and_can_be_pickled():
    assert issubclass(shoal.TimeoutError, TimeoutError)
    assert issubclass(shoal.TimeoutError, multiprocessing.TimeoutError)
    for error in (shoal.PeerError("gone", 3), shoal.TimeoutError("late"), shoal.MemoryError("big")):
        copy = pickle.loads(pickle.dumps(error))
        assert isinstance(copy, shoal.Error)
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_killed_rank_is_named_by_every_survivor_though_its_child_lives(script):
    program = script("""
        import numpy as np, shoal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        g = shoal.world()
        x = np.zeros(10_000_000)
        if g.rank == 2:
            parent = os.getpid()
            if os.fork() == 0:
                time.sleep(0.3)
                os.kill(parent, signal.SIGKILL)
                time.sleep(100)
        try:
            while True:
                g.all_reduce(x)
        except shoal.PeerError as error:
            say(g.rank, "lost", error.rank)
    """)
    result = run(SHOAL, "run", "-n", 4, program)
    assert sorted(result.stdout.splitlines()) == ["0 lost 2", "1 lost 2", "3 lost 2"]
    assert result.returncode == 128 + signal.SIGKILL


def test_the_deadline_names_the_silent_rank(script):
    program = script("""
        import shoal
        shoal.setup(timeout=3)
        shoal.world().barrier() if shoal.world().rank == 0 else time.sleep(100)
    """)
    result = run(SHOAL, "run", "-n", 2, program)
    assert "shoal.TimeoutError: barrier, call 1" in result.stderr
    assert "waiting for rank 1." in result.stderr


@pytest.mark.parametrize(
    "wait",
    [
        "g.barrier()",
        "g.barrier(async_op=True).wait()",
        "g.barrier(async_op=True); g.barrier()",
        "g.recv(x)",
        "g.send(x, 1)",
        "g.split(0)",
        "g.empty(1, 'int8')",
        "g.broadcast_object(None, 1)",
    ],
)
def test_ctrl_c_interrupts_any_wait(script, wait):
    program = script(f"""
        import numpy as np, shoal
        g = shoal.world()
        x = np.ones(10000)
        time.sleep(100 * g.rank)
        signal.signal(signal.SIGALRM, lambda *_: say(os.getpid()))
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        {wait}
    """)
    with Job(SHOAL, "run", "-n", 2, program) as job:
        os.kill(int(job.read_lines(1)[0]), signal.SIGINT)
        result = job.finish()
    assert "KeyboardInterrupt" in result.stderr
    assert result.returncode == 128 + signal.SIGINT


def interrupt_soon(handler=signal.default_int_handler):
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)


@on_ranks(2)
def test_an_interrupted_receive_is_withdrawn_but_a_collective_breaks_the_group(g):
    x = np.ones(1)
    side = g.split(0)
    if g.rank == 0:
        for wait in (lambda: g.recv(x), side.barrier):
            interrupt_soon()
            with pytest.raises(KeyboardInterrupt):
                wait()
    g.barrier()
    with pytest.raises(shoal.PeerError, match="rank 0 was interrupted"):
        side.barrier()


@on_ranks(2)
def test_a_signal_handler_cannot_deadlock_its_own_group(g):
    side = g.split(0)
    if g.rank == 0:
        interrupt_soon(lambda *_: side.barrier(async_op=True).wait())
        with pytest.raises(shoal.Error, match="signal handler"):
            side.barrier()
    g.barrier()


@on_ranks(2)
def test_a_forked_child_raises_and_leaves_its_parent_alone(g):
    x = np.ones(3)
    work = g.all_reduce(x, async_op=True)

    def child():
        for call in (lambda: g.all_reduce(x), work.wait, shoal.world().barrier):
            with pytest.raises(shoal.Error, match="forked child"):
                call()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert g.all_reduce(work.wait()).tolist() == [4, 4, 4]
