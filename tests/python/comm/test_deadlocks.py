"""Ranks that wait for each other, beside the threads that real programs have."""

import signal
import threading
import time

import numpy as np
import pytest

import shoal
from jobs import SHOAL, on_ranks, run

LATE = 3  # Several times as long as it takes to find a deadlock.


def test_head_to_head_sends_are_an_error_that_names_the_cycle_and_the_limit(script):
    program = script("""
        import numpy as np, shoal
        g, x = shoal.world(), np.ones(513)
        g.send(x, 1 - g.rank)
    """)
    result = run(SHOAL, "run", "-n", 2, program)
    assert result.returncode == 1
    assert result.stderr.count("shoal.MismatchError: deadlock") == 2
    for text in ("waits for rank 0 in send to rank 0", "waits for rank 1 in send", "4 KiB"):
        assert text in result.stderr


def test_idle_threads_of_libraries_and_of_shoal_do_not_hide_a_deadlock(script):
    program = script("""
        import numpy as np, torch, torch.distributed as dist, shoal
        shoal.setup(threads=3, timeout=60)
        g, pool = shoal.world(), shoal.Pool(1)
        pool.apply_async(abs, (1,), callback=abs).get()
        dist.init_process_group("shoal")
        time.sleep(g.rank / 10)
        dist.barrier(async_op=True).get_future().wait()
        sync, x = shoal.GradSync([np.ones(1)]), np.ones((400, 400))
        sent = g.send(x @ x, 1 - g.rank, async_op=True)
        g.recv(x), sent.wait()
        torch.ones(1 << 20).exp()
        assert len(os.listdir("/proc/self/task")) > 10
        try:
            dist.barrier() if g.rank else (sync.ready(0), sync.wait(), dist.recv(torch.ones(1), 1))
        except shoal.MismatchError as error:
            say(str(error).splitlines()[0])
    """)
    result = run(SHOAL, "run", "-n", 2, program)
    assert result.stdout == "deadlock: these ranks wait for each other.\n" * 2, result.stderr


@on_ranks(2, ends_the_job=True)
def test_a_rank_that_creates_a_group_alone_is_found(g):
    with pytest.raises(shoal.MismatchError, match='in joining group "pair"'):
        shoal.create_group("pair", [0, 1]) if g.rank == 0 else g.barrier()


def by_timer(send):
    threading.Timer(LATE, send).start()


def by_alarm(send):
    signal.signal(signal.SIGALRM, lambda *_: send())
    signal.setitimer(signal.ITIMER_REAL, LATE)


def by_pool(send):
    pool = shoal.Pool(1)
    pool.apply_async(time.sleep, (LATE,), callback=lambda _: send())
    return pool


@on_ranks(6, ends_the_job=True)
def test_a_thread_an_alarm_or_a_callback_may_end_the_wait_however_late(world):
    g, x = world.split(world.rank // 2), np.zeros(1)
    if g.rank == 0:
        _kept = [by_timer, by_alarm, by_pool][world.rank // 2](lambda: g.send(np.ones(1), 1))
    g.recv(x, 1 - g.rank)
    if g.rank == 1:
        g.send(x, 0)
    assert x == 1


def test_a_native_thread_of_a_parallel_region_may_end_the_wait(script):
    program = script("""
        import ctypes, numpy as np, shoal
        g, x, gomp = shoal.world(), np.zeros(1), ctypes.CDLL("libgomp.so.1")
        @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
        def region(_):
            if gomp.omp_get_thread_num() == 0:
                g.recv(x, 1 - g.rank)
            else:
                time.sleep(3)
                g.send(np.ones(1), 1 - g.rank)
        gomp.GOMP_parallel(region, None, 2, 0)
        say(x)
    """)
    result = run(SHOAL, "run", "-n", 2, program)
    assert result.stdout == "[1.]\n" * 2, result.stderr


def test_a_cycle_that_a_thread_might_break_is_a_warning_and_then_a_timeout(script):
    program = script("""
        import numpy as np, shoal, threading
        shoal.setup(timeout=6)
        g = shoal.world()
        if g.rank == 1:
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        try:
            g.recv(np.ones(1), 0) if g.rank else g.barrier()
        except shoal.TimeoutError as error:
            say("timeout:", error)
    """)
    result = run(SHOAL, "run", "-n", 2, program)
    assert result.stderr.count("warning: these ranks wait for each other") == 1
    assert result.stdout.count("timeout:") == 2
    for text in ("waits for rank 1 in barrier", "waits for rank 0 in recv", "through its thread"):
        assert text in result.stderr
        assert text in result.stdout
