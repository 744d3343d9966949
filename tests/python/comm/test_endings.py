"""How a rank's exit, Ctrl-C and forks in signal handlers end its calls."""

import os
import signal
import sys

import numpy as np
import pytest

import shoal
from jobs import SHOAL, on_ranks, output_of, run


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", 3),
        ("sys.exit('the loss is NaN')", 1),
        ("leave(4)", 4),
        ("raise SystemExit(5)", 5),
        ("raise ValueError", 1),
    ],
)
def test_a_failing_exit_does_not_wait_for_background_calls(script, ending, status):
    program = script(f"""
        from sys import exit as leave
        import numpy as np, shoal
        g = shoal.world()
        time.sleep(1000 * g.rank)
        g.send(np.ones(1000), 1, async_op=True), g.barrier(async_op=True)
        {ending}
    """)
    assert run(SHOAL, "run", "-n", 2, program).returncode == status


def test_a_failing_exit_does_not_wait_for_the_backends_futures(script):
    program = script("""
        import torch, torch.distributed as dist
        dist.init_process_group("shoal")
        time.sleep(1000 * dist.get_rank())
        try:
            dist.barrier(async_op=True).get_future()
            sys.exit(3)
        finally:
            dist.destroy_process_group()
    """)
    assert run(SHOAL, "run", "-n", 2, program).returncode == 3


@pytest.mark.parametrize("ending", ["", "sys.exit(0)", "raise SystemExit"])
def test_a_successful_exit_finishes_them_even_after_a_failing_one_was_caught(script, ending):
    program = script(f"""
        import numpy as np, shoal
        g, x = shoal.world(), np.ones(1000)
        try:
            sys.exit(2)
        except SystemExit as caught:
            assert caught.code == 2
            caught.code = 3
            assert caught.code == 3
        if g.rank == 0:
            g.send(2 * x, 1, async_op=True)
        else:
            time.sleep(0.5)
            say(g.recv(x), x.sum())
        {ending}
    """)
    assert output_of(SHOAL, "run", "-n", 2, program) == "0 2000.0\n"


UNTIL_DONE = "while not work.done(): time.sleep(0.01)"


@pytest.mark.parametrize(
    ("first", "then", "second", "status"),
    [
        ("g.send(np.ones(1000), 1, async_op=True)", "", "", 1),
        ("g.barrier(async_op=True)", UNTIL_DONE, "g.split(0)", 1),
        ("g.recv(np.ones(2), async_op=True)", UNTIL_DONE, "g.send(np.ones(3), 0)", 1),
        ("g.barrier(async_op=True)", f"{UNTIL_DONE}\n{16 * ' '}work.wait()", "g.split(0)", 0),
        ("g.recv(np.ones(2), async_op=True)", UNTIL_DONE, "", 0),
    ],
    ids=["send", "collective", "receive", "waited for", "left-over receive"],
)
def test_a_failure_that_nobody_waited_for_fails_the_process(script, first, then, second, status):
    program = script(f"""
        import contextlib, numpy as np, shoal
        g = shoal.world()
        with contextlib.suppress(shoal.Error):
            if g.rank == 0:
                work = {first}
                {then}
                del work
            else:
                {second or "pass"}
    """)
    result = run(SHOAL, "run", "-n", 2, program)
    assert result.returncode == status
    assert result.stderr.count("a call that nobody waited for failed") == status


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_that_holds_for_ranks_that_multiprocessing_has_started(script, method):
    program = script(f"""
        import multiprocessing, numpy as np, shoal
        def main(rank):
            os.environ.update(RANK=str(rank), WORLD_SIZE="2")
            if shoal.world().rank == 0:
                shoal.world().send(np.ones(1000), 1, async_op=True)
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            ranks = [context.Process(target=main, args=(rank,)) for rank in range(2)]
            [each.start() for each in ranks], [each.join() for each in ranks]
            say([each.exitcode for each in ranks])
    """)
    assert output_of(sys.executable, program) == "[1, 0]\n"


def test_ctrl_c_that_comes_together_with_a_peers_error_is_a_keyboard_interrupt(script):
    # Signals are looked at every 25 ms, and rank 1 fails sooner than that after its signal.
    program = script("""
        import numpy as np, shoal
        world, x = shoal.world(), np.ones(1)
        first = world.all_gather_object(os.getpid())[0]
        for _ in range(5):
            g = world.split(0)
            try:
                try:
                    world.recv(x) if g.rank else world.send(x, 1)
                    if g.rank == 1:
                        time.sleep(0.005)
                        os.kill(first, signal.SIGINT)
                    g.split(0) if g.rank else g.barrier()
                except shoal.Error:
                    time.sleep(10 * (1 - g.rank))
            except KeyboardInterrupt:
                say("interrupted")
            del g
    """)
    assert output_of(SHOAL, "run", "-n", 2, program) == "interrupted\n" * 5


def sync_once(g):
    sync = shoal.GradSync([np.ones(1)], g)
    sync.grads[0][...] = 1
    sync.ready(0) if g.rank == 0 else None
    return lambda: (g.rank and sync.ready(0), sync.wait())


def reduce_shared(g):
    x = g.empty(100_000, "f4")
    x[:] = 1
    return lambda: np.testing.assert_array_equal(g.all_reduce(x), 2)


WAITS = [
    lambda g: g.barrier,
    lambda g: lambda: g.barrier(async_op=True).wait(),
    lambda g: lambda: (g.barrier(async_op=True), g.barrier()),
    lambda g: lambda: g.recv(np.ones(1000)) if g.rank else g.send(np.ones(1000), 1),
    lambda g: lambda: g.split(0),
    reduce_shared,
    sync_once,
]


@on_ranks(2, ends_the_job=True)
def test_a_child_that_a_signal_handler_forks_in_a_wait_gets_an_exception(g):
    parent, statuses, side = os.getpid(), [], g.split(0)

    def fork(*_):
        if (child := os.fork()) != 0:
            statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            side.send(np.ones(1), 1)
        elif child_exits:
            sys.exit()

    signal.signal(signal.SIGALRM, fork)
    for prepare in WAITS:
        for child_exits in (True, False):  # noqa: B007
            wait = prepare(g)
            side.recv(np.ones(1)) if g.rank else signal.setitimer(signal.ITIMER_REAL, 0.05)
            try:
                wait()
            except (SystemExit, shoal.Error) as error:
                assert os.getpid() != parent
                os._exit(0 if isinstance(error, SystemExit) else 7)
    assert statuses == ([] if g.rank else [0, 7] * len(WAITS))


@pytest.mark.parametrize("late_rank", [0, 1])
@pytest.mark.parametrize(
    "other_call", ["pass", "try: g.broadcast(np.ones(3))\n        except shoal.Error: pass"]
)
def test_a_job_fails_if_its_last_call_is_a_broadcast_that_only_the_root_got_through(
    script, late_rank, other_call
):
    program = script(f"""
        import numpy as np, shoal
        g = shoal.world()
        time.sleep(0.2 * (g.rank == {late_rank}))
        if g.rank == 0:
            g.broadcast(np.ones(2))
            sys.exit()
        {other_call}
    """)
    result = run(SHOAL, "run", "-n", 2, program)
    assert result.returncode == 1
    assert "same calls in the same order" in result.stderr or "rank 1" in result.stderr


def test_a_rank_whose_last_broadcast_went_on_notices_one_that_it_has_missed(script):
    program = script("""
        import numpy as np, shoal
        g = shoal.world()
        g.broadcast(np.ones(2))
        g.broadcast(np.ones(2), 1) if g.rank == 1 else time.sleep(0.3)
    """)
    result = run(SHOAL, "run", "-n", 2, program)
    assert result.returncode == 1
    assert "rank 0 has ended without making a broadcast" in result.stderr


def test_an_exit_handler_that_runs_after_shoals_may_broadcast(script):
    program = script("""
        import atexit
        atexit.register(lambda: print(g.broadcast(np.full(1, 5 + g.rank))[0]))
        import numpy as np, shoal
        g = shoal.world()
        time.sleep(0.3 * g.rank)
    """)
    assert output_of(SHOAL, "run", "-n", 2, program).split() == ["5", "5"]


@on_ranks(2, ends_the_job=True)
def test_messages_go_on_while_a_signal_handler_has_interrupted_a_receive(g):
    large = np.full(1_000_000, g.rank)
    if g.rank == 0:
        received = g.recv(large, 1, tag=1, async_op=True)
        signal.signal(signal.SIGALRM, lambda *_: (g.barrier(), g.barrier()))
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        g.recv(np.zeros(1), 1)
        received.wait()
    else:
        g.barrier()
        g.send(large, 0, tag=1)
        g.barrier()
        g.send(np.zeros(1), 0)
    assert (large == 1).all()


def test_a_root_may_exit_before_the_others_have_read_its_broadcast(script):
    program = script("""
        import numpy as np, shoal
        g = shoal.world()
        time.sleep(0.3 * g.rank)
        print(g.broadcast(np.full(500, 5 + g.rank)).sum())
    """)
    assert output_of(SHOAL, "run", "-n", 3, program).split() == ["2500"] * 3
