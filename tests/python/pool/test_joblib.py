"""The joblib backend, and tasks that use joblib. Its workers last, so each test is a program."""

import signal
import sys
import textwrap

import pytest

import pools
from jobs import TEST_FOLDERS, Job, output_of

IMPORTS = f"""
import joblib, multiprocessing, threading, shoal
from joblib import Parallel, delayed, parallel_config
sys.path += {TEST_FOLDERS}
from jobs import wait_for
def one(function, *arguments, **options):
    return Parallel(2, **options)([delayed(function)(*arguments)])[0]
def is_gone(pid):
    return not os.path.exists(f"/proc/{{pid}}")
def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except BaseException as error:
        return error
"""


@pytest.fixture
def program(script):
    """The command of a program without a main guard. `one(os.getppid)` tells pools apart."""
    return lambda source: (sys.executable, script(IMPORTS + textwrap.dedent(source)))


def test_scikit_learn_runs_on_the_backend_and_tasks_write_to_mapped_files(program, tmp_path):
    source = """
        import numpy as np
        from sklearn import datasets, linear_model, model_selection
        x, y = datasets.load_iris(return_X_y=True)
        def scores():
            search = model_selection.GridSearchCV(linear_model.Ridge(), dict(alpha=[1, 1e4]))
            return search.fit(x, y).cv_results_["mean_test_score"].tolist()
        def fill(out, at):
            out[at] = scale
            return multiprocessing.current_process().name
        serial = scores()
        with parallel_config(backend="shoal", n_jobs=2), Parallel() as parallel:
            assert scores() == serial
            out = np.memmap("out", int, "w+", shape=(2, 5))
            for scale in 0, 1:
                names = parallel(delayed(fill)(out[scale], at) for at in range(5))
                assert all(name.startswith("Shoal") for name in names)
            [(row, copied)] = parallel([delayed(lambda: (out[0], out[1].copy()))()])
            row[:], copied[:] = 2, 3
        say(out.tolist())
    """
    assert output_of(*program(source), cwd=tmp_path) == f"{[[2] * 5, [1] * 5]}\n"


def test_backend_is_there_if_shoal_is_imported_first():
    source = "import shoal, joblib; print(joblib.Parallel(1, 'shoal')([(abs, [-1], {})]))"
    assert output_of(sys.executable, "-c", source) == "[1]\n"


def test_lasting_workers_follow_the_program(program, tmp_path):
    source = """
        parallel_config("shoal")
        pool = one(os.getppid)
        for scale in 2, 3:
            class Box:
                size = scale
            def task(box):
                return scale * box.size, box
            product, box = one(task, Box())
            assert (product, type(box)) == (scale * scale, Box)
        def task():
            return "redefined"
        assert one(task) == "redefined"

        os.mkdir("later")
        with open("later/late.py", "w") as file:
            file.write("def where(): import os; return os.getcwd()")
        sys.path.append(os.path.abspath("later"))
        import late
        for directory in "later", "..":
            os.chdir(directory)
            assert one(late.where) == os.getcwd()

        results = Parallel(2, return_as="generator")(delayed(abs)(-x) for x in range(5000))
        assert list(results) == list(range(5000))
        in_thread = []
        thread = threading.Thread(target=lambda: in_thread.append(one(os.getppid, backend="shoal")))
        thread.start()
        thread.join()
        assert in_thread == [pool]
        one(print, "from a worker")
        say("from the caller")
    """
    out = output_of(*program(source), cwd=tmp_path, env={"PYTHONUNBUFFERED": ""})
    assert out == "from a worker\nfrom the caller\n"


def test_workers_are_forked_from_the_program_only_on_request(program):
    source = """
        import pools
        pools.state = threading.Lock()
        holder = threading.Thread(target=pools.state.acquire)
        holder.start()
        holder.join()
        def has_locked_copy():
            return pools.state is not None and pools.state.locked()
        say(one(has_locked_copy, backend="shoal"))
        with parallel_config("shoal", context=multiprocessing.get_context("fork")):
            say(one(has_locked_copy))
    """
    assert output_of(*program(source)) == "False\nTrue\n"


def test_workers_end_when_they_no_longer_fit_leak_or_are_idle_for_long(program):
    source = """
        import numpy as np, pools
        fork = multiprocessing.get_context("fork")
        def pool_with(n_jobs=2, **options):
            with parallel_config("shoal", context=fork, **options):
                threads = lambda: os.environ["OMP_NUM_THREADS"]
                tasks = [delayed(each)() for each in (os.getppid, pools.recall, threads)]
                return Parallel(n_jobs)(tasks)
        last = pool_with()[0]
        for options in (
            dict(n_jobs=3),
            dict(inner_max_num_threads=3),
            dict(initializer=pools.remember, initargs=(1,)),
            dict(initializer=pools.remember, initargs=(2,)),
        ):
            pool, state, threads = pool_with(**options)
            assert is_gone(last) and pool_with(**options)[0] == pool
            assert state == options.get("initargs")
            assert threads == str(options.get("inner_max_num_threads", threads))
            last = pool
        for size in 2, 3:
            _, state, _ = pool_with(initializer=pools.remember, initargs=(np.ones(size),))
            assert len(state[0]) == size
        os.environ["OMP_NUM_THREADS"] = "5"
        assert pool_with()[2] == "5"

        with parallel_config("shoal", context=fork, idle_worker_timeout=0.1):
            with Parallel(2) as parallel:
                pool, _ = parallel([delayed(os.getppid)(), delayed(time.sleep)(0.3)])
                wait_for(lambda: is_gone(pool))
                assert parallel([delayed(abs)(-1)]) == [1]

        from shoal._pool.joblib import batch as joblib_batch
        joblib_batch._LEAK_BYTES, joblib_batch._LEAK_CHECK_INTERVAL = 10**7, 0
        def leak():
            pools.state = (pools.state, b"x" * 10**6)
            return os.getppid()
        with parallel_config("shoal", context=fork):
            used = Parallel(2, batch_size=1)(delayed(leak)() for _ in range(60))
        wait_for(lambda: is_gone(used[0]))
        say(len(used), 1 < len(set(used)) < 10)
    """
    assert output_of(*program(source)) == "60 True\n"


def test_failed_call_ends_its_own_tasks_and_no_others(program, tmp_path):
    source = """
        import pickle, pools, warnings
        from joblib.externals.loky.process_executor import TerminatedWorkerError
        def configure():
            parallel_config("shoal", n_jobs=2, context=multiprocessing.get_context("fork"))
        def bystander():
            configure()
            say(one(pools.wait_for_file, "go"))
        thread = threading.Thread(target=bystander)
        thread.start()
        wait_for(lambda: os.path.exists("go.waiting"))
        configure()

        def bad_input():
            yield from [delayed(pools.stall)()] + [delayed(abs)(1)] * 20
            raise KeyError
        with Parallel(batch_size=1) as parallel:
            for kinds, tasks in (
                ([ZeroDivisionError], [delayed(pools.invert)(0)]),
                ([shoal.WorkerError, TerminatedWorkerError], [delayed(pools.die)()]),
                ([pickle.PicklingError], [delayed(id)(threading.Lock())]),
                ([KeyError], bad_input()),
            ):
                [pool] = parallel([delayed(os.getppid)()])
                if isinstance(tasks, list):
                    tasks.insert(0, delayed(pools.stall)())
                error = error_of(parallel, tasks)
                assert all(isinstance(error, kind) for kind in kinds), repr(error)
                assert is_gone(pool)
        assert isinstance(error_of(one, pools.stall, timeout=0.05), multiprocessing.TimeoutError)

        left = Parallel(return_as="generator")([delayed(os.getppid)(), delayed(pools.stall)()])
        kept = Parallel(return_as="generator")(delayed(pools.wait_for_file)("go") for _ in "abcde")
        pool = next(left)
        with warnings.catch_warnings(record=True):
            left.close()
        assert is_gone(pool)
        open("go", "w").close()
        thread.join()
        say(*Parallel()(delayed(str.upper)(each) for each in kept))
        endless = Parallel(return_as="generator")(delayed(abs)(1) for _ in iter(int, 1))
        say(next(endless))
    """
    assert output_of(*program(source), cwd=tmp_path) == "go\nGO GO GO GO GO\n1\n"


def test_ctrl_c_ends_the_tasks_and_the_next_call_works(program):
    source = """
        parallel_config("shoal")
        def task():
            say("running")
            time.sleep(3600)
        pool = one(os.getppid)
        say(repr(error_of(one, task)), is_gone(pool), one(abs, -1))
    """
    with Job(*program(source)) as job:
        assert job.read_lines(1) == ["running"]
        job.process.send_signal(signal.SIGINT)
        assert job.finish().stdout == "KeyboardInterrupt() True 1\n"


def test_forked_child_has_its_own_workers_and_a_daemon_runs_tasks_itself(program):
    source = """
        import warnings
        fork = multiprocessing.get_context("fork")
        def in_child():
            with warnings.catch_warnings(record=True) as caught:
                worker, own_pool = one(lambda: (os.getpid(), os.getppid()), backend="shoal")
            say(worker == os.getpid(), own_pool == pool, len(caught))
        with Parallel(2, "shoal") as parallel:
            [pool] = parallel([delayed(os.getppid)()])
            for daemon in False, True:
                child = fork.Process(target=in_child, daemon=daemon)
                child.start()
                child.join()
            say(child.exitcode, parallel([delayed(os.getppid)()]) == [pool])
    """
    assert output_of(*program(source)) == "False False 0\nTrue False 1\n0 True\n"


def test_backend_nests_with_loky_and_with_itself(program):
    source = """
        def task(inner):
            import shoal
            return one(lambda: multiprocessing.current_process().name[:4], backend=inner)
        def on_pool():
            import shoal
            with shoal.Pool(1) as pool:
                return pool.map(abs, [-1])
        for outer, inner in ("loky", "shoal"), ("shoal", "loky"), ("shoal", "shoal"):
            say(one(task, inner, backend=outer))
        say(one(on_pool, backend="loky"))
    """
    assert output_of(*program(source)) == "Shoa\nLoky\nShoa\n[1]\n"


@pytest.mark.parametrize("method", pools.START_METHODS)
def test_task_of_a_pool_may_use_n_jobs(program, method):
    source = """
        def pid():
            return os.getpid()
        def task(backend):
            return one(pid, backend=backend)
        if __name__ == "__main__":
            method, *endings = sys.argv[1:]
            multiprocessing.set_start_method(method, force=True)
            parents = task("loky") if method == "fork" else None
            for ending in endings:
                if ending == "shutdown":
                    with shoal.ProcessPoolExecutor(1) as executor:
                        pids = list(executor.map(task, ["loky", "shoal"]))
                else:
                    pool = shoal.Pool(1)
                    pids = pool.map(task, ["loky"])
                    if ending == "exit":
                        break
                    getattr(pool, ending)()
                    pool.join()
                assert parents not in pids
                wait_for(lambda: all(map(is_gone, pids)))
            say(parents is None or task("loky") > 0)
    """
    endings = {"fork": ["close", "terminate"], "spawn": ["shutdown"], "forkserver": ["exit"]}
    assert output_of(*program(source), method, *endings[method]) == "True\n"


def test_loky_max_cpu_count_limits_workers_and_their_threads(program):
    source = """
        parallel_config("shoal", context=multiprocessing.get_context("fork"))
        for limit in "100", "4":
            os.environ["LOKY_MAX_CPU_COUNT"] = limit
            counts = map(joblib.effective_n_jobs, (-1, -2, 20))
            say(*counts, one(os.getenv, "OMP_NUM_THREADS"))
    """
    assert output_of(*program(source), env={"PYTHON_CPU_COUNT": "6"}) == "6 5 20 3\n4 3 20 2\n"


def test_a_large_array_is_stored_once_for_each_call(script):
    program = script("""
        import joblib, numpy as np, pools, shoal
        def look(array):
            found, array[0, 0] = array[0, 0] + array[-1, -1], -100
            return found, pools.shared_bytes()
        table = np.ones((1024, 1024))
        with joblib.Parallel(2, "shoal", batch_size=1) as parallel:
            for array in table, table[:, :600]:
                for x in range(2):
                    array[-1, -1] = x
                    found, used = zip(*parallel(joblib.delayed(look)(array) for _ in range(20)))
                    assert found == (1 + x,) * 20 and max(used) < 9 << 20, (found, used)
    """)
    output_of(sys.executable, program, env={"PYTHONPATH": ":".join(TEST_FOLDERS)})
