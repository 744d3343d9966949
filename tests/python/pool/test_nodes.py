"""What is particular to a pool of several nodes."""

import os
import re
import signal
import sys

import pytest

import slurm
from jobs import ROOT, SHOAL, Job, output_of, run
from nodes import mpich, open_mpi


@pytest.mark.parametrize(
    ("launcher", "ranks", "nodes"), [(open_mpi, 5, 3), (mpich, 2, 2), (open_mpi, 2, 1)]
)
def test_the_script_runs_once_and_gives_the_status(job, launcher, ranks, nodes):
    source = """
    import joblib
    def node(_):
        time.sleep(0.01)
        return here()
    def until_all(run):
        seen = set()
        while len(seen) < int(sys.argv[1]):
            seen.update(run())
    with shoal.Pool() as pool:
        until_all(lambda: pool.map(node, range(20)))
        assert pool.schedule().workers == int(sys.argv[1]) * shoal.cpu_count()
    with shoal.ProcessPoolExecutor() as executor:
        until_all(lambda: [each.result() for each in [executor.submit(node, 0) for _ in range(20)]])
    with joblib.Parallel(-1, backend="shoal") as parallel:
        until_all(lambda: parallel(joblib.delayed(node)(0) for _ in range(20)))
    say(__name__, sys.argv[2:], shoal.world().size)
    sys.exit(7)
    """
    result = run(*job(source, nodes, "--trace", launcher=launcher, ranks=ranks, nodes=nodes))
    assert result.returncode == 7, result.stderr
    assert result.stdout.count("__main__ ['--trace'] 1\n") == 1


def test_without_a_launcher_it_is_python(script):
    program = script("say(sys.argv[1:], sys.path[0], 'shoal' in sys.modules); sys.exit(3)")
    result, plain = run(SHOAL, "pool", program, "-x"), run(sys.executable, program, "-x")
    assert (result.returncode, result.stdout) == (3, plain.stdout)
    assert "no program" in run(SHOAL, "pool").stderr


def test_a_shared_array_is_read_as_of_the_maps_start_and_never_written(job):
    source = """
    table, standing = shoal.shared_array((12, 50_000), int), shoal.shared_array(1, int)
    def write(array):
        try:
            array[0] = array[0]
        except ValueError as error:
            return str(error)
    def read_standing(_):
        return int(standing[0]), write(standing)
    with shoal.Pool() as pool:
        for value in 1, 2, 2:
            table[:], standing[:] = value, -value
            assert everywhere(pool, lambda row: int(row.sum()), table[3, ::2]) == 25_000 * value
            assert on_each_node(pool, read_standing) == {
                "node0": (-value, None), "node1": (-value, "assignment destination is read-only")
            }
        assert on_each_node(pool, write, table[5])["node1"].endswith("read-only")

        def refill():
            for value in range(60):
                table[value % 12] = value
                yield table[value % 12]
                turns.acquire()
        turns = threading.Semaphore(8)
        for value, seen in enumerate(pool.imap(lambda row: placed(int, row[0]), refill())):
            assert seen == ("node0", value)
            turns.release()
    """
    result = run(*job(source))
    assert result.returncode == 0, result.stderr
    assert "shared arrays from an iterator" in result.stderr


def test_what_cannot_leave_keeps_its_calls_on_the_first_node(job, tmp_path):
    (tmp_path / "tallies.py").write_text(
        "import multiprocessing\nTOTAL = multiprocessing.Value('i')\n"
        "def count(_):\n    with TOTAL.get_lock():\n        TOTAL.value += 1\n"
    )
    source = """
    import functools, mmap
    from multiprocessing import shared_memory
    LOCK = multiprocessing.Lock()
    RAW = {"rows": np.frombuffer(multiprocessing.RawArray("d", 40))}
    MAPPED = np.frombuffer(mmap.mmap(-1, 320))
    block = shared_memory.SharedMemory(create=True, size=40)

    def timed(function):
        return functools.wraps(function)(lambda *arguments: function(*arguments))
    class Guarded:
        @property
        def value(self):
            with LOCK:
                return 1
    @timed
    def locked(x):
        return Guarded().value
    def fill_raw(x):
        RAW["rows"][x] = 1
    def fill_mapped(x):
        MAPPED[x] = 1
    def fill_block(block, x):
        block.buf[x] = 1

    def nodes_of(pool, function):
        return {node for node, _ in pool.starmap(placed, [(function, x) for x in range(40)])}

    with shoal.Pool() as pool:
        everywhere(pool, abs, 0)
        for function in locked, fill_raw, fill_mapped, functools.partial(fill_block, block):
            assert nodes_of(pool, function) == {"node0"}
        everywhere(pool, abs, 0)
    assert (RAW["rows"].all(), MAPPED.all(), all(block.buf[:40])) == (True, True, True)
    block.unlink()
    with shoal.Pool(None, id, (LOCK,)) as pool:
        assert nodes_of(pool, abs) == {"node0"}
    import tallies
    with shoal.Pool() as pool:
        assert nodes_of(pool, tallies.count) == {"node0"}
    assert tallies.TOTAL.value == 40
    del sys.modules["tallies"], tallies
    """
    result = run(*job(source))
    assert result.returncode == 0, result.stderr
    assert "it uses the global 'LOCK'" in result.stderr
    assert "tallies.TOTAL is shared" in result.stderr
    assert "a pool runs on the first node alone" in result.stderr


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("barrier = multiprocessing.Barrier(5)", ""),
        ("", "manager = multiprocessing.Manager(); barrier = manager.Barrier(5)"),
    ],
)
def test_calls_that_wait_for_each_other_get_as_many_workers_as_was_asked(job, before, after):
    source = f"""
    def meet(_):
        return barrier.wait(20)
    {before}
    with shoal.Pool(5) as pool:
        {after}
        task = meet if {bool(before)} else lambda _: barrier.wait(20)
        assert sorted(pool.map(task, range(5), 1)) == [0, 1, 2, 3, 4]
    """
    result = run(*job(source))
    assert result.returncode == 0, result.stderr
    assert "its 5 workers may wait for each other" in result.stderr


def test_a_function_and_a_repeated_argument_cross_once(job):
    source = """
    def sent():
        with open("/proc/net/dev") as file:
            return next(int(line.split()[9]) for line in file if "eth0" in line)
    weights, words = np.ones(500_000), {str(x): "x" * 100 + str(x) for x in range(20_000)}
    def main(bias=np.ones(500_000)):
        with shoal.Pool(8) as pool:
            everywhere(pool, abs, 0)
            before = sent()
            work = lambda w, d: placed(lambda _: w[0] + bias[0] + len(d), 0)
            results = pool.starmap(work, [(weights, words)] * 400)
            say(sent() - before, sum(node == "node1" for node, _ in results))
        assert {value for _, value in results} == {20_002}
    main(np.ones(500_000))
    """
    sent, far = map(int, output_of(*job(source)).split())
    assert far > 20
    assert 10e6 < sent < 12e6


def test_idle_nodes_take_work_from_busy_ones_and_no_item_runs_twice(job, tmp_path):
    source = """
    import random
    runs = np.memmap(sys.argv[1], "u1", "w+", shape=30_000)
    del runs
    def work(x, slow, opened=[]):
        opened or opened.append(memoryview(np.memmap(sys.argv[1], "u1")))
        opened[0][x] += 1
        if x in slow:
            time.sleep(0.02)
            return here()
    with shoal.Pool(8) as pool:
        everywhere(pool, abs, 0)
        for seed in range(8):
            starts = random.Random(seed).sample(range(10_000, 29_900), 3)
            slow = {x for start in starts for x in range(start, start + 40, 1 + seed % 3)}
            nodes = pool.map(lambda x: work(x, slow), range(30_000))
            assert set(nodes) == {None, "node0", "node1"}
    assert (np.fromfile(sys.argv[1], "u1") == 8).all()
    """
    output_of(*job(source, tmp_path / "runs"))


def test_ctrl_c_reaches_the_items_on_all_nodes(job):
    source = """
    def work(_):
        try:
            say("began")
            time.sleep(600)
        finally:
            say("unwound on", here())
    say(os.getpid())
    with shoal.Pool(2) as pool:
        pool.map(work, range(9))
    """
    with Job(*job(source)) as running:
        pid, *_ = running.read_lines(3)
        os.kill(int(pid), signal.SIGINT)
        result = running.finish()
    assert sorted(result.stdout.splitlines()) == ["unwound on node0", "unwound on node1"]
    assert (result.returncode != 0, result.stderr.count("\nKeyboardInterrupt")) == (True, 1)


def test_the_end_of_a_pool_does_not_wait_for_another_nodes_imports(job, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import socket, time\ntime.sleep(600 * (socket.gethostname() == 'node1'))"
    )
    source = """
    import slow
    for end in "terminate", "close":
        pool = shoal.Pool()
        assert pool.map(time.sleep, [0.05] * 8) == [None] * 8
        getattr(pool, end)()
        pool.join()
    """
    result = run(*job(source))
    assert (result.returncode, result.stderr) == (0, "")


def test_under_spawn_other_nodes_import_the_script(job):
    source = """
    IMPORTED_BY = os.getpid()
    def is_own(_):
        return IMPORTED_BY == os.getpid()
    if __name__ == "__main__":
        with shoal.Pool(2, context=multiprocessing.get_context("spawn")) as pool:
            assert everywhere(pool, is_own)
    """
    output_of(*job(source))


def test_pictures_group_many_workers_by_node(job):
    source = """
    from xml.etree import ElementTree
    with shoal.Pool(300) as pool:
        pool.map(time.sleep, [0.1] * 900)
        schedule = pool.schedule()
    assert schedule.nodes == ["node0"] * 150 + ["node1"] * 150
    texts = [each.text for each in ElementTree.fromstring(schedule._repr_svg_()).iter()]
    for lines in str(schedule.picture()).splitlines(), list(filter(None, texts)):
        titles = [each.partition(",")[0] for each in lines if each.startswith("node")]
        assert titles == ["node0: 150 workers", "node1: 150 workers"], lines
    assert len(str(schedule.picture()).splitlines()) < 40
    """
    output_of(*job(source))


def test_the_manuals_batch_script_runs(in_slurm, tmp_path):
    page = (ROOT / "docs/pool.md").read_text()
    (tmp_path / "job.sh").write_text(re.search(r"```sh\n(#!.*?)```", page, re.S)[1])
    (tmp_path / "squares.py").write_text(
        "import shoal\nwith shoal.Pool() as pool:\n"
        "    print(pool.map(abs, [-1]), sorted(set(pool.schedule().nodes)))"
    )
    path = f"PATH={os.path.dirname(SHOAL)}:{os.environ['PATH']}"
    sbatch = ["sbatch", "--wait", "-p", "two", "--nodes", "2", "--output", "out", "job.sh"]
    output_of(*in_slurm, *slurm.OVER_TCP, path, *sbatch, cwd=tmp_path)
    assert (tmp_path / "out").read_text().splitlines()[-1] == "[1] ['node0', 'node1']"
