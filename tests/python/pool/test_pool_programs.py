"""Whole programs with pools: their main module, their threads and their end."""

import os
import signal
import sys

import pytest

import shoal
from jobs import SHOAL, Job, output_of, run
from pools import START_METHODS

MAIN = """
    import contextlib, dataclasses, multiprocessing, threading, shoal
    model, cache, scale, weights, lock = None, {}, 1, [1], threading.Lock()
    dynamic, calls = "parent's", 0

    @contextlib.contextmanager
    def closing():
        yield

    def count(_):
        global calls
        calls += len([Path])
        return calls

    from pathlib import Path

    @dataclasses.dataclass
    class Point:
        x: int

    def initialize(value):
        global model
        model = cache["model"] = value
        globals().update(dynamic="worker's")

    def helper(x):
        return x

    def predict(x):
        return Point(helper(x) + model + cache["model"])

    if __name__ == "__main__":
        multiprocessing.set_start_method(sys.argv[1])
        from pathlib import Path
        scale, only_here = 2, 100
        with shoal.Pool(1, initialize, (5,)) as pool:
            assert pool.map(predict, [1]) == [Point(11)]
            assert pool.map(lambda x: x * scale + model + cache["model"] + only_here, [1]) == [112]
            scale = weights[0] = 3
            assert pool.apply(lambda: (scale, weights, dynamic)) == (3, [3], "worker's")
            if sys.argv[0] != "-" or sys.argv[1] == "fork":
                assert pool.apply(lambda: (lock.locked(), weights)) == (False, [3])
                assert [pool.apply(count, (0,)) for _ in range(3)] == [1, 2, 3]

            def helper(x):
                return -x

            class Late(Point):
                def moved(self):
                    return Late(self.x + model)

            assert pool.map(predict, [1]) == [Point(9)]
            assert pool.map(Late.moved, [Late(1)]) == [Late(6)]
        say("done")
"""


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize("form", ["file", "input"])
def test_tasks_see_the_initializers_globals_and_the_latest_definitions(script, method, form):
    """A program on standard input cannot be imported, like a notebook."""
    path = script(MAIN)
    where, text = (path, None) if form == "file" else ("-", path.read_text())
    assert output_of(sys.executable, where, method, stdin=text) == "done\n"


def test_spawned_workers_import_the_main_module_and_a_missing_guard_is_explained(script):
    program = script("""
        import multiprocessing, shoal
        imported_by = os.getpid()
        def is_own(_):
            return imported_by == os.getpid()
        if __name__ == "__main__" or sys.argv[1] == "unguarded":
            with shoal.Pool(2, context=multiprocessing.get_context("spawn")) as pool:
                say(pool.map(is_own, [0]))
    """)
    assert output_of(sys.executable, program, "guarded") == "[True]\n"
    result = run(sys.executable, program, "unguarded")
    assert result.returncode == 1
    assert "if __name__ == '__main__':" in result.stderr


def test_a_main_block_is_known_by_either_order_and_inside_other_statements(script):
    program = script("""
        import contextlib, multiprocessing, shoal
        with contextlib.nullcontext():
            if "__main__" == __name__:
                def double(x):
                    return 2 * x
                with shoal.Pool(1, context=multiprocessing.get_context("spawn")) as pool:
                    say(pool.apply(double, [2]))
    """)
    assert output_of(sys.executable, program) == "4\n"


def test_measuring_the_overhead_needs_no_main_guard(script):
    program = script("""
        import multiprocessing, shoal
        multiprocessing.set_start_method("spawn")
        say(shoal.plan(1, 1, overhead="auto").makespan > 1)
    """)
    assert output_of(sys.executable, program) == "True\n"


def test_workers_get_their_share_of_threads_even_after_the_parent_used_openmp(script):
    program = script("""
        import numpy, shoal, threadpoolctl, torch
        def work():
            torch.ones(4_000_000).exp().sum()
            counts = {each["num_threads"] for each in threadpoolctl.threadpool_info()}
            return counts | {torch.get_num_threads(), int(os.environ["OMP_NUM_THREADS"])}
        torch.set_num_threads(2)
        torch.ones(4_000_000).exp().sum()
        for options in {}, {"threads": 2}:
            with shoal.Pool(**options) as pool:
                say(pool.apply(work))
    """)
    assert output_of(sys.executable, program) == "{1}\n{2}\n"


def test_limiting_blas_starts_no_threads_in_workers(script):
    program = script("""
        import numpy, shoal
        with shoal.Pool() as pool:
            say(len(pool.apply(os.listdir, ("/proc/self/task",))))
    """)
    assert output_of(sys.executable, program) == "1\n"


@pytest.mark.parametrize("sets_up", [False, True])
def test_a_rank_gets_workers_for_its_share_of_the_cpus(script, sets_up):
    program = script(f"""
        import shoal
        if {sets_up}:
            shoal.setup()
        with shoal.Pool() as pool:
            say(pool, pool.apply(lambda: shoal.setup().world_size))
    """)
    line = "<shoal.Pool state=RUN pool_size={}> 1\n".format
    assert output_of(SHOAL, "run", "-n", 2, program) == line(max(shoal.cpu_count() // 2, 1)) * 2
    assert output_of(sys.executable, program, env={"OMP_NUM_THREADS": "1"}) == line(
        shoal.cpu_count()
    )


def test_a_ranks_child_gets_workers_for_that_ranks_share_too(script):
    child = script("""
        import shoal
        with shoal.Pool() as pool:
            say(pool)
    """)
    program = script("""
        import subprocess, shoal
        shoal.setup()
        subprocess.check_call([sys.executable, sys.argv[1]])
    """)
    line = f"<shoal.Pool state=RUN pool_size={max(shoal.cpu_count() // 2, 1)}>\n"
    assert output_of(SHOAL, "run", "-n", 2, program, child) == line * 2


BUSY = """
    import multiprocessing, subprocess, shoal
    def work(x):
        say("started")
        subprocess.run(["sleep", "3600"])
    if __name__ == "__main__":
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        multiprocessing.set_start_method(sys.argv[1])
        {call}
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(
    "call",
    [
        "shoal.Pool(2).map(work, range(9))",
        "with shoal.Pool(2) as pool: list(pool.imap(work, range(9)))",
        "with shoal.ProcessPoolExecutor(2) as pool: [pool.submit(work, x) for x in range(9)]",
        # Python loses a Ctrl-C that comes in a finalizer, or just before a long sleep.
        "kept = shoal.ProcessPoolExecutor(2).map(work, range(9))\n        while 1: time.sleep(1)",
    ],
    ids=["map", "imap", "shutdown", "exit"],
)
def test_ctrl_c_gives_one_traceback_and_leaves_no_worker(script, method, call):
    with Job(sys.executable, script(BUSY.format(call=call)), method) as job:
        job.read_lines(2)
        os.killpg(job.process.pid, signal.SIGINT)
        result = job.finish()
    assert (result.stdout, result.stderr.count("Traceback")) == ("", 1), result.stderr
    assert result.stderr.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize("method", START_METHODS)
def test_a_killed_parent_leaves_no_worker(script, method):
    call = "idle = shoal.Pool(1); shoal.Pool(2).map(work, range(9))"
    with Job(sys.executable, script(BUSY.format(call=call)), method) as job:
        job.read_lines(2)
        job.process.kill()
        assert job.finish().stdout == ""


def test_an_interrupted_map_starts_no_more_items_and_the_pool_goes_on(script):
    program = script("""
        import shoal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ran, parent = shoal.shared_array(2, int), os.getpid()
        def work(x):
            ran[0] += 1
            os.kill(parent, signal.SIGINT)
            while not ran[1]:
                time.sleep(0.01)
        with shoal.Pool(1) as pool:
            for chunksize in None, 50:
                ran[:] = 0
                try:
                    pool.map(work, range(100), chunksize)
                except KeyboardInterrupt:
                    ran[1] = 1
                say(pool.apply(abs, (-2,)), ran[0])
    """)
    assert output_of(sys.executable, program) == "2 1\n" * 2


@pytest.mark.parametrize("method", START_METHODS)
def test_workers_run_their_own_exit_handlers_and_not_their_parents(script, method):
    program = script("""
        import atexit, multiprocessing.util, shoal
        def prepare():
            atexit.register(print, "handler")
            multiprocessing.util.Finalize(None, print, ["finalizer"], exitpriority=0)
        if __name__ == "__main__":
            atexit.register(print, "parent")
            pool = shoal.Pool(1, prepare, context=multiprocessing.get_context(sys.argv[1]))
            pool.close()
            pool.join()
    """)
    out = output_of(sys.executable, program, method)
    assert sorted(out.split()) == ["finalizer", "handler", "parent"]


def test_a_program_may_end_with_its_pools_open(script):
    program = script("""
        import itertools, shoal, tempfile
        print("before")
        def slowly():
            for x in itertools.count():
                time.sleep(0.001)
                yield x
        pool, executor = shoal.Pool(1, progress=True), shoal.ProcessPoolExecutor(1)
        pool.map(print, ["in a worker"] * 3)
        next(pool.imap(abs, slowly()))
        folder = tempfile.TemporaryDirectory()
        executor.submit(time.sleep, 0.2)
        listed = executor.submit(os.listdir, folder.name)
        listed.add_done_callback(lambda _: print("waited for", listed.result()))
    """)
    result = run(sys.executable, program)
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == ["before", *["in a worker"] * 3, "waited for []"]
    assert "3/3" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_parent_that_runs_out_of_memory_gets_an_error(script):
    program = script("""
        import pytest, resource, shoal
        with shoal.Pool(1) as pool:
            pool.map(bytes, [1] * 5000)
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20), -1))
            unread = pool.map_async(bytes, [60_000] * 6000)
            with pytest.raises(shoal.Error, match="cannot hold its results"):
                pool.apply(int)
    """)
    output_of(sys.executable, program)
