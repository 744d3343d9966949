"""Signals in a pool's workers."""

import os
import signal
import sys

import pytest

from jobs import Job, output_of, run


def test_a_worker_has_none_of_its_parents_handlers_but_those_for_timers(script):
    program = script("""
        import asyncio, multiprocessing, shoal
        NAMES = "SIGTERM", "SIGCHLD", "SIGABRT", "SIGINT", "SIGPIPE"

        def look():
            for number in signal.SIGUSR1, signal.SIGHUP:
                signal.raise_signal(number)
            try:
                signal.raise_signal(signal.SIGALRM)
            except ZeroDivisionError:
                blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
                return [signal.getsignal(getattr(signal, each)) for each in NAMES], blocked

        async def main():
            fired = []
            for number in signal.SIGTERM, signal.SIGUSR1:
                asyncio.get_running_loop().add_signal_handler(number, fired.append, number)
            for number in signal.SIGHUP, signal.SIGINT, signal.SIGABRT:
                signal.signal(number, lambda *_: say("the parent's handler"))
            signal.signal(signal.SIGCHLD, lambda *_: None)
            signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
            started = shoal.shared_array(1)
            with shoal.Pool(1, context=multiprocessing.get_context("fork")) as pool:
                expected = [*[signal.SIG_DFL] * 3, signal.default_int_handler, signal.SIG_IGN]
                assert pool.apply(look) == (expected, set())
                pool.apply_async(lambda: started.fill(1) or time.sleep(3600))
                while not started[0]:
                    await asyncio.sleep(0.01)
            await asyncio.sleep(0.05)
            say(fired, signal.pthread_sigmask(signal.SIG_BLOCK, []))

        asyncio.run(main())
    """)
    assert output_of(sys.executable, program) == "[] set()\n"


UNWINDS = """
    import multiprocessing, shoal
    def work(_):
        try:
            say("started")
            while True:
                time.sleep(0.1)
        finally:
            time.sleep(0.1)
            say("unwound")
    if __name__ == "__main__":
        multiprocessing.set_start_method(sys.argv[1])
{call}
"""
CAUGHT = """
        pool = shoal.Pool(3)
        try:
            pool.map(work, range(2))
        except KeyboardInterrupt:
            pass
        pool.terminate()
        raise KeyboardInterrupt
"""


@pytest.mark.parametrize(
    ("method", "call"),
    [
        ("fork", "        shoal.Pool(3).map(work, range(2))"),
        ("fork", CAUGHT),
        ("fork", "        with shoal.ProcessPoolExecutor(2) as p: list(p.map(work, range(9)))"),
        ("spawn", "        with shoal.Pool(3) as pool: pool.map(work, range(2))"),
    ],
    ids=["exit", "caught", "executor", "with"],
)
def test_ctrl_c_lets_tasks_unwind(script, method, call):
    with Job(sys.executable, script(UNWINDS.format(call=call)), method) as job:
        job.read_lines(2)
        os.killpg(job.process.pid, signal.SIGINT)
        result = job.finish()
    assert (result.stdout, result.stderr.count("Traceback")) == ("unwound\n" * 2, 1), result.stderr


def test_only_a_worker_that_may_be_unwinding_is_waited_for(script):
    program = script("""
        import contextlib, shoal
        def work(started):
            while True:
                with contextlib.suppress(KeyboardInterrupt):
                    started[0] = 1
                    time.sleep(3600)

        def seconds_to_end(error, *initializer):
            started = shoal.shared_array(1)
            with contextlib.suppress(error), shoal.Pool(1, *initializer) as pool:
                pool.apply_async(work, [started])
                while not started[0]:
                    time.sleep(0.01)
                start = time.monotonic()
                raise error
            return time.monotonic() - start

        assert seconds_to_end(ValueError) < 2.5
        ignoring = signal.signal, (signal.SIGINT, signal.SIG_IGN)
        assert seconds_to_end(KeyboardInterrupt, *ignoring) < 2.5
        assert 2.5 < seconds_to_end(KeyboardInterrupt) < 20
    """)
    result = run(sys.executable, program)
    assert (result.returncode, result.stderr) == (0, "")
